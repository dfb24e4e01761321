"""A detector of eights in transformers' `Trainer`, for every class weight. Only the five numbered lines changed.

Run it with python, or with `torchrun --nproc-per-node 2`.
"""

from typing import Any

import torch
from sklearn.datasets import load_digits
from sklearn.metrics import precision_score, recall_score
from sklearn.model_selection import train_test_split
from torch.nn.functional import cross_entropy
from transformers import EvalPrediction, TrainingArguments, ViTConfig, ViTForImageClassification, set_seed

from gmooar.integrations.transformers import ConditionedTrainer  # 1


class WeightedTrainer(ConditionedTrainer):  # 2
    def compute_loss(self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, **_: Any) -> Any:
        outputs, labels = model(inputs["pixel_values"]), inputs["labels"]
        errors = cross_entropy(outputs.logits, labels, reduction="none")
        false_alarms, misses = (errors * (labels == 0)).mean(), (errors * (labels == 1)).mean()
        loss = self.scalarize({"false alarms": false_alarms, "misses": misses})  # 3: it was false_alarms + 5 * misses
        return (loss, outputs) if return_outputs else loss


def compute_metrics(result: EvalPrediction) -> dict[str, float]:
    labels, found = result.label_ids, result.predictions.argmax(axis=1)
    return {"precision": precision_score(labels, found, zero_division=0), "recall": recall_score(labels, found)}


if __name__ == "__main__":
    set_seed(0)
    digits = load_digits()
    images = torch.tensor(digits.images).float()[:, None] / 8 - 1
    rows = [
        {"pixel_values": image, "labels": int(digit == 8)} for image, digit in zip(images, digits.target, strict=True)
    ]
    train, validation = train_test_split(rows, test_size=500, random_state=0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    trainer = WeightedTrainer(
        ViTForImageClassification(ViTConfig(image_size=8, patch_size=4, num_channels=1, **sizes)),
        TrainingArguments(
            "checkpoints",
            max_steps=250,
            per_device_train_batch_size=64,
            per_device_eval_batch_size=512,
            learning_rate=0.003,
            use_cpu=not torch.cuda.is_available(),
        ),
        train_dataset=train,
        eval_dataset=validation,
        compute_metrics=compute_metrics,
        objectives={"false alarms": 1, "misses": (0.3, 30)},  # 4
    )
    trainer.train()
    if trainer.is_world_process_zero():
        model = trainer.to_model()  # 5
        print(model)
        model.save("eights")
        choice = model.select(maximize="precision", at_least={"recall": 0.85}).point
        model.freeze(choice.preference).save_pretrained("chosen")
