"""The paper's networks for images. Both take pixels from 0 to 255, of shape (rows, height, width, channels)."""

from torch import Tensor, nn

from gmooar.core.layers import Layer

PAIR_SIDE = 36


class LeNet(nn.Module):
    """Two convolutions and a hidden layer, with a head of ten classes for each of two tasks.

    Args:
        first_kernel: The first convolution's kernel size.
        pixel_offset: What is subtracted from each pixel.
        pixel_scale: What each pixel is then divided by.
    """

    def __init__(self, first_kernel: int, pixel_offset: float, pixel_scale: float) -> None:
        super().__init__()
        side = ((PAIR_SIDE - first_kernel + 1) // 2 - 4) // 2
        self.offset, self.scale = pixel_offset, pixel_scale
        self.first = nn.Sequential(nn.Conv2d(1, 10, first_kernel), nn.MaxPool2d(2))
        self.second = nn.Sequential(nn.Conv2d(10, 20, 5), nn.MaxPool2d(2))
        self.hidden = nn.Linear(20 * side**2, 50)
        self.heads = nn.Linear(50, 2 * 10)

    def layers(self) -> list[Layer]:
        """List the layers to condition: both blocks after their pooling, which leaves a quarter as much to modulate."""
        return [Layer(name="first", channels=10, axis=1), Layer(name="second", channels=20, axis=1)]

    def forward(self, pixels: Tensor) -> Tensor:
        """Compute logits of shape (rows, 20) from `pixels` of shape (rows, 36, 36, 1)."""
        features = ((pixels - self.offset) / self.scale).permute(0, 3, 1, 2)  # channels last in memory
        features = self.second(self.first(features).relu()).relu()
        return self.heads(self.hidden(features.permute(0, 2, 3, 1).flatten(1)).relu())


class EfficientNet(nn.Module):
    """Torchvision's EfficientNet-B4 with random weights.

    Args:
        tasks: The number of binary tasks, each of which has one logit.
    """

    def __init__(self, tasks: int) -> None:
        from torchvision.models import efficientnet_b4

        super().__init__()
        self.network = efficientnet_b4(num_classes=tasks)

    def layers(self) -> list[Layer]:
        """List the layers to condition, which are the first four stages after the stem."""
        stages = list(self.network.features)[1:5]
        return [
            Layer(name=f"network.features.{n}", channels=stage[-1].out_channels, axis=1)
            for n, stage in enumerate(stages, 1)
        ]

    def forward(self, pixels: Tensor) -> Tensor:
        """Compute logits of shape (rows, tasks) from `pixels` of shape (rows, height, width, 3)."""
        return self.network((pixels / 127.5 - 1).permute(0, 3, 1, 2))
