"""A network from a user's own loop, on a server that has none of its code."""

import io
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import gmooar
from gmooar.storage.slider_files import parse_arrays
from gmooar_backend.store.backup import back_up, restore
from gmooar_backend.store.database import Database
from gmooar_backend.store.files import Files
from tests.support import cases, networks
from tests.support.commands import gmooar_command
from tests.support.server import Server, alive, until

SAMPLES = networks.make_images(7, seed=2)
CLASSES = ["red", "green", "blue"]


@pytest.fixture(scope="module")
def model():
    return networks.train_blurring(networks.make_net())


@pytest.fixture(scope="module")
def run(server, model):
    labels = torch.arange(7)
    return server.client.publish(model, samples=[SAMPLES, labels], classes=CLASSES)


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    model.save(folder)
    return folder


def stack(predictions, name):
    return torch.tensor([row[name]["value"] for row in predictions.predictions])


def read_stored(server, run):
    return {Path(path).name: (server.home / "files" / path).read_bytes() for path in server.files(f"runs/{run.id}")}


def runners(server):
    return [each for each in alive(server.descendants()) if "gmooar_backend.networks.runner" in each.cmdline()]


def test_predict_equals_the_networks_own(server, model, run):
    assert run.cannot_predict is None
    images = networks.make_images(3, seed=3, side=24)
    for preference in ([1, 0], [0.3, 0.7], {"contrast": 2}):
        wanted = model.predict(images, preference=preference)
        for inputs in (images, images.numpy(), {"images": images}, [{"images": each.tolist()} for each in images]):
            answer = server.client.predict(run.id, inputs, preference=preference)
            for name in ("restored", "contrast", "logits"):
                torch.testing.assert_close(stack(answer, name), wanted[name], atol=1e-5, rtol=0)
    wanted = model.predict(SAMPLES, preference=[1, 1])["logits"]
    torch.testing.assert_close(
        stack(server.client.predict(run.id, preference=[1, 1]), "logits"), wanted, atol=1e-5, rtol=0
    )
    assert [row["logits"].largest_at for row in server.client.outputs(run.id, [1, 1])] == wanted.argmax(1).tolist()
    assert [name for name, _ in server.client.preview(run.id, [1, 1]).outputs["logits"][0].classes] == CLASSES


def test_rows_that_do_not_fit_are_refused_by_name(server, run):
    image = SAMPLES[0].tolist()
    for rows in ([{}], [{"images": "text"}], [{"images": image[0]}], [{"images": image}, {"images": [[[1]]] * 3}]):
        with pytest.raises(gmooar.ApiError, match=r"each row needs 'images'.*such as \[3, 16, 16\]") as refusal:
            server.client.predict(run.id, rows, preference=[1, 1])
        assert refusal.value.status == 422
    with pytest.raises(gmooar.ApiError, match=r"shape \[2, 16, 16\], and the samples' \[3, 16, 16\]"):
        server.client.predict(run.id, SAMPLES[:, :2], preference=[1, 1])
    with pytest.raises(gmooar.ApiError, match="preference"):
        server.client.predict(run.id, preference={"contrast": 1e6})


def test_of_the_users_data_only_the_samples_leave(server, run):
    stored = read_stored(server, run)
    (sent,) = parse_arrays(stored.pop("samples.safetensors")).values()
    np.testing.assert_array_equal(sent, SAMPLES)
    secrets = [networks.make_images(*each)[0, 0, 5].numpy().tobytes() for each in ((16, 0), (5, 1), (7, 2))]
    secrets += [networks.__file__.encode(), str(Path(torch.__file__).parent).encode()]
    assert not [name for name, content in stored.items() for secret in secrets if secret in content]
    download = zipfile.ZipFile(io.BytesIO(server.http.get(f"/runs/{run.id}/model").content))
    assert "samples.safetensors" not in download.namelist()
    assert server.client.export(run.id, slider=True) == stored["slider.onnx"]


def test_a_backup_carries_the_slider_and_the_samples(server, run, tmp_path):
    places = [(Database(f"sqlite:///{home}/gmooar.db"), Files(str(home / "files"))) for home in (server.home, tmp_path)]
    assert back_up(*places[0], tmp_path / "backup.zip") == restore(*places[1], tmp_path / "backup.zip") == []
    paths = places[1][1].list_files(f"runs/{run.id}")
    assert {Path(path).name: places[1][1].read(path) for path in paths} == read_stored(server, run)

    (slider,) = [path for path in paths if path.endswith("slider.onnx")]
    places[1][1].remove(slider)
    assert back_up(*places[1], tmp_path / "second.zip") == [slider]


def test_deleting_the_run_erases_its_samples_and_ends_its_process(server, folder):
    before = runners(server)
    samples = np.arange(10, dtype=np.float64).reshape(5, 2)
    run = server.client.publish(folder, slider=networks.make_scaling(shape=(3, 2)), samples=samples)
    assert (
        stack(server.client.predict(run.id, preference=[1, 3]), "y").tolist() == (samples * [0.25, 0.75]).tolist()
    )  # in threes
    (process,) = set(runners(server)) - set(before)
    server.client.delete(run.id)
    assert (server.files(f"runs/{run.id}"), alive([process])) == ([], [])
    assert server.http.post(f"/runs/{run.id}/preview", json={"preference": [1, 1]}).status_code == 404


def test_a_file_with_a_custom_operator_is_refused_and_nothing_is_stored(server, folder):
    before = server.client.runs().total, server.files("runs")
    custom = networks.make_onnx([networks.helper.make_node("Mine", ["x"], ["y"], domain="mine")], domains=["mine"])
    with pytest.raises(gmooar.ApiError, match=r"slider: it uses the custom operator 'mine\.Mine'"):
        server.client.publish(folder, slider=custom)
    assert (server.client.runs().total, server.files("runs")) == before


def test_samples_that_do_not_fit_are_refused_before_anything_is_sent(model, folder):
    client = gmooar.Client()
    client._send = None
    for source, options, message in (
        (model, {"samples": SAMPLES[0]}, "laid out as its validation batches"),
        (model, {"samples": SAMPLES[:, :2]}, "cannot take them"),
        (model, {"samples": SAMPLES[:0]}, "at least one row"),
        (model, {"samples": "cat.png"}, "must be a batch"),
        (model, {"samples": SAMPLES, "slider": False}, "leave out `slider=False`"),
        (model, {"classes": "cat"}, "list of names"),
        (folder, {"samples": SAMPLES}, "holds no code"),
        (folder, {"slider": folder / "missing.onnx"}, "cannot be read"),
    ):
        with pytest.raises(gmooar.InputError, match=message):
            client.publish(source, **options)


class Noisy(networks.Blurring):
    def forward(self, images):
        return super().forward(images + 0.1 * torch.randn_like(images))


def test_a_network_that_cannot_be_exported_is_published_with_the_reason_and_no_samples(server):
    model = networks.train_blurring(networks.make_net(Noisy()), steps=3)
    with pytest.warns(UserWarning, match="published, but its page shows no outputs.*random numbers"):
        run = server.client.publish(model, samples=SAMPLES)
    assert run.cannot_predict and server.client.front(run.id) == model.front()
    assert "samples.safetensors" not in read_stored(server, run)
    assert "draws random numbers" in server.client.preview_layout(run.id).fault
    with pytest.raises(gmooar.ApiError, match="draws random numbers"):
        server.client.predict(run.id, preference=[1, 1])


@pytest.mark.long
def test_without_samples_none_are_sent_and_it_still_predicts(server, model):
    run = server.client.publish(model)
    assert set(read_stored(server, run)) == {*model.to_files(), "slider.onnx", "slider.json"}
    assert server.client.preview_layout(run.id).samples == 0
    assert stack(server.client.predict(run.id, SAMPLES, preference=[1, 1]), "restored").shape == SAMPLES.shape
    with pytest.raises(gmooar.ApiError, match="give rows that hold 'images'"):
        server.client.predict(run.id, preference=[1, 1])


@pytest.mark.long
def test_watch_and_fit_send_the_slider_and_wrong_samples_do_not_lose_the_model(server):
    net = networks.make_net()
    with gmooar.watch(net, steps=5, live=server.client, samples=list(SAMPLES)) as watched:
        networks.train_blurring(net, steps=5)
    assert server.client.preview_layout(watched.address.rpartition("/")[2]).samples == 7

    problem = gmooar.Problem(lambda: torch.nn.Linear(3, 1), cases.OPPOSED, [cases.INPUTS], [cases.INPUTS])
    with pytest.warns(UserWarning, match="published without its samples"):
        gmooar.fit(problem, steps=2, solutions=2, live=server.client, samples=SAMPLES)
    run = server.client.runs().items[0]
    assert (run.status, run.cannot_predict, server.client.preview_layout(run.id).samples) == ("succeeded", None, 0)


@pytest.mark.long
def test_a_model_that_knows_no_input_is_exported_on_its_samples(server, folder):
    run = server.client.publish(gmooar.load(folder, networks.Blurring()), samples=SAMPLES.numpy())
    assert len(server.client.preview(run.id, [1, 1]).outputs["restored"]) == 6


@pytest.mark.long
def test_the_command_publishes_a_folder_with_its_slider(server, folder, tmp_path):
    (tmp_path / "slider.onnx").write_bytes(networks.make_scaling())
    np.savez(tmp_path / "samples.npz", x=np.ones((2, 2)))
    command = ["publish", folder, "--server", server.address, "--slider", tmp_path / "slider.onnx", "--samples"]
    assert gmooar_command(*command, tmp_path / "slider.onnx").exit_code == 2
    (tmp_path / "classes.txt").write_text("cat\ndog, large\n")
    assert gmooar_command(*command, tmp_path / "samples.npz", "--classes", tmp_path / "classes.txt").exit_code == 0
    run = server.client.runs().items[0]
    assert server.client.preview(run.id, [1, 3]).outputs["y"][0].classes == [("cat", 0.25), ("dog, large", 0.75)]
    assert stack(server.client.predict(run.id, preference=[1, 1]), "y").tolist() == [[0.5, 0.5]] * 2


@pytest.mark.long
def test_an_export_that_passes_the_servers_limit_leaves_the_model_published(model, tmp_path):
    with Server(tmp_path, "--workers", "0", network_seconds=1e-9) as server, warnings.catch_warnings(record=True):
        run = server.client.publish(model, samples=SAMPLES)
        assert "GMOOAR_NETWORK_SECONDS" in server.client.preview_layout(run.id).fault
        assert "samples.safetensors" not in read_stored(server, run)
        until(lambda: not runners(server))
