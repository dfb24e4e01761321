"""A partly filled cache, shards, a gated model, and runs that were stored when those were read wrongly."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import huggingface_hub
import pytest
import torch
import yaml

from gmooar.errors import InputError
from gmooar.language.base_model import find_current_revision, load_base_model
from gmooar.runtime.downloads import ignore_progress
from gmooar.runtime.hub import fetch_model_files
from gmooar.schema.pretrained import UsedEncoder
from gmooar.tabular.encoders.column_encoder import Cells, ColumnEncoder
from tests.support import language, sentences

NAME, COMMIT, TOKEN = "tests/encoder", "c" * 40, "made-up-token"
TEXTS = Cells(["I love it.", "so [PAD] very nice"])


class Hub(ThreadingHTTPServer):
    """Serves one folder on loopback as Hugging Face serves a model, and notes what it is asked for."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Answer)

    def serve(self, folder):
        self.folder, self.asked, self.is_gated, self.is_down = folder, [], False, False

    def files(self):
        return [path.relative_to(self.folder).as_posix() for path in self.folder.rglob("*") if path.is_file()]


class Answer(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.asked.append(path)
        file = path.partition("/resolve/")[2].partition("/")[2]
        status, body, code = 200, b"", None
        if hub.is_down:
            status = 503
        elif "/tree/" in path:
            body = json.dumps([{"type": "file", "path": name, "size": 1, "oid": "0"} for name in hub.files()]).encode()
        elif not file:
            siblings = [{"rfilename": name} for name in hub.files()]
            body = json.dumps({"id": NAME, "sha": COMMIT, "siblings": siblings}).encode()
        elif hub.is_gated and self.headers["Authorization"] != f"Bearer {TOKEN}":
            status, code = 401, "GatedRepo"
        elif file in hub.files():
            body = (hub.folder / file).read_bytes()
        else:
            status, code = 404, "EntryNotFound"
        self.send_response(status)
        headers = {"Content-Length": len(body), "ETag": hashlib.sha256(body).hexdigest(), "X-Repo-Commit": COMMIT}
        for name, value in (headers | ({"X-Error-Code": code} if code else {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def listening():
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def hub(listening, tmp_path, monkeypatch):
    """The hub's client reads its environment on import, so its constants are set."""
    listening.serve(sentences.hand_written(tmp_path / "published", pooling_mode="cls"))
    address, constants = f"http://127.0.0.1:{listening.server_port}", huggingface_hub.constants
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "no-token"))
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", address)
    # Newer versions keep the address that they first saw.
    monkeypatch.setattr("transformers.utils.hub._hf_api", None, raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("HF_TOKEN", "")  # as Compose passes it on when it is not set
    huggingface_hub.close_session()
    yield listening
    huggingface_hub.close_session()


def filled_by_transformers():
    """Gives the states of each of the texts' tokens."""
    from transformers import AutoModel, AutoTokenizer

    model, tokenizer = AutoModel.from_pretrained(NAME), AutoTokenizer.from_pretrained(NAME)
    return model, [torch.tensor([tokenizer(text).input_ids]) for text in TEXTS.values]


def chosen(name=NAME):
    return ColumnEncoder.load_new(str(name), "text", TEXTS, None, ignore_progress)


@pytest.mark.compatibility
def test_a_cache_that_transformers_filled_is_completed_once(hub):
    model, tokens = filled_by_transformers()
    wanted = torch.nn.functional.normalize(torch.cat([model(each).last_hidden_state[:, 0] for each in tokens]))
    torch.testing.assert_close(chosen().embed(TEXTS)[:, 0], wanted, atol=1e-5, rtol=0)
    hub.asked.clear()
    assert chosen().used.checksum == fetch_model_files(str(hub.folder)).checksum() and hub.asked == []


def test_with_no_network_such_a_cache_is_refused(hub):
    filled_by_transformers()
    hub.is_down = True
    with pytest.raises(InputError, match="may lack settings that change its outputs"):
        chosen()


def test_a_gated_model_names_its_licence_and_the_token_which_is_enough(hub, monkeypatch):
    hub.is_gated = True
    with pytest.raises(InputError, match=rf"gated\. Accept its licence at https://huggingface\.co/{NAME}.* HF_TOKEN"):
        chosen()
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert chosen().used.revision == COMMIT


def test_compose_passes_the_token_on():
    services = yaml.safe_load((Path(__file__).parents[3] / "docker-compose.yml").read_text())["services"]
    assert {services[name]["environment"]["HF_TOKEN"] for name in ("web", "worker", "gpu-0")} == {"${HF_TOKEN:-}"}


def in_shards(folder, scale=1):
    """Under names that transformers would not choose."""
    import safetensors.torch

    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    (folder / "model.safetensors").unlink()
    places = {name: f"part{number % 2}.safetensors" for number, name in enumerate(weights)}
    for shard in set(places.values()):
        own = {name: scale * weight for name, weight in weights.items() if places[name] == shard}
        safetensors.torch.save_file(own, folder / shard, {"format": "pt"})
    sentences.change_json(folder / "model.safetensors.index.json", metadata={}, weight_map=places)
    return folder


def test_shards_under_any_name_are_downloaded_and_in_the_checksum(hub, tmp_path):
    other = in_shards(shutil.copytree(hub.folder, tmp_path / "other"), scale=2)
    whole = chosen(hub.folder).embed(TEXTS)
    in_shards(hub.folder)
    assert chosen().embed(TEXTS).equal(whole)
    assert chosen().used.checksum != chosen(other).used.checksum


def test_two_language_models_that_differ_only_in_their_shards_are_two(tmp_path):
    folders = [in_shards(Path(language.tiny_model(tmp_path / str(scale), "llama")), scale) for scale in (1, 2)]
    used = [find_current_revision(str(folder), ignore_progress)[0] for folder in folders]
    first, second = (load_base_model(each, torch.device("cpu")) for each in used)
    assert used[0].checksum != used[1].checksum
    assert second.model.lm_head.weight.equal(2 * first.model.lm_head.weight)


@pytest.mark.parametrize(
    "file", ["sentence_bert_config.json", "config_sentence_transformers.json", "added_tokens.json"]
)
def test_settings_that_change_the_embeddings_change_the_checksum(tmp_path, file):
    before = fetch_model_files(str(sentences.hand_written(tmp_path))).checksum()
    sentences.change_json(tmp_path / file, more=1)
    assert fetch_model_files(str(tmp_path)).checksum() != before


def test_a_run_of_format_2_keeps_the_embeddings_that_it_had_from_a_partial_cache(hub, tmp_path):
    model, tokens = filled_by_transformers()
    # That format hashed these of the cache's files, took the mean, and masked a padding token within a text.
    seen = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    checksum = hashlib.sha256(b"".join(hashlib.sha256((hub.folder / name).read_bytes()).digest() for name in seen))
    used = UsedEncoder(model=NAME, revision=COMMIT, checksum=checksum.hexdigest(), kind="text", size=64, width=16)
    means = [model(each, (each != 0).long()).last_hidden_state[each != 0].mean(dim=0) for each in tokens]

    def assert_as_it_was():
        embeddings = ColumnEncoder.load_stored(used).embed(TEXTS)[:, 0]
        torch.testing.assert_close(embeddings, torch.stack(means), atol=1e-5, rtol=0)

    hub.asked.clear()
    assert_as_it_was()
    assert hub.asked == []
    assert chosen().used.checksum != used.checksum  # so a new run, which completes the cache, shares no embedding
    assert_as_it_was()
    shutil.rmtree(tmp_path / "cache")  # as on another machine
    assert_as_it_was()
