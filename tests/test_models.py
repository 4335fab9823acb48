import json
import os
import resource
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
import torchvision
from safetensors.torch import load_file, save_file

from firstsight.export.cosine_head import fit_cosine_head
from firstsight.export.encoders import (
    ENCODERS,
    HEAD_FILE,
    IMAGENET,
    Recipe,
    load_encoder,
)
from firstsight.export.evidence_head import evidence_graph
from firstsight.export.packs import HeadGraph, export_pack, with_head
from firstsight.runtime.capture.photos import read_photo
from firstsight.runtime.crops import Crop, cut_out
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.memory.store import Memory, View
from firstsight.runtime.recognition.description import (
    PATCH_LENGTH,
    Description,
    appearance,
    class_token,
)
from firstsight.runtime.recognition.encoder import Encoder
from firstsight.runtime.recognition.heads import VectorHead
from firstsight.runtime.recognition.installation import import_pack
from firstsight.runtime.recognition.known import Known
from firstsight.runtime.recognition.pack import (
    Preprocessing,
    file_name,
    load_pack,
    read_pack,
    sha256_of,
)
from firstsight.runtime.rendering.views import render_views
from firstsight.tools.cli.models import export
from firstsight.tools.simulation.objects import generate_object

OPTIONS = {"embed_dim": 48, "depth": 1, "num_heads": 2, "patch_size": 32}
HEAD = evidence_graph((ENCODERS["dinov2-small"].fitted / HEAD_FILE).read_bytes())
TINY = Recipe("tiny", "vit_small_patch14_dinov2.lvd142m", IMAGENET, OPTIONS)


def tiny_weights(path, seed):
    generator = torch.Generator().manual_seed(seed)
    model = timm.create_model(TINY.timm_model, img_size=224, num_classes=0, **OPTIONS)
    tensors = {
        # Nothing is left at zero or one, where a wrong rewrite would go unnoticed.
        name: torch.randn(tensor.shape, generator=generator) * (0.5 if tensor.ndim == 1 else 0.1)
        for name, tensor in model.state_dict().items()
    }
    save_file(tensors, path)
    return path


def bare(features):
    return Description(features, None, None, None, False)


def edit_manifest(folder, change):
    manifest = json.loads((folder / "pack.json").read_text())
    change(manifest)
    (folder / "pack.json").write_text(json.dumps(manifest))


def contents(folder):
    return {path.name: sha256_of(path) for path in folder.iterdir()}


@pytest.fixture(scope="module")
def pictures():
    return [crop for seed in range(4) for crop in render_views(generate_object(seed), 2, seed)]


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return tiny_weights(tmp_path_factory.mktemp("weights") / "tiny.safetensors", 0)


@pytest.fixture(scope="module")
def exported(weights, pictures, tmp_path_factory):
    return export_pack(load_encoder(TINY, weights), pictures, HEAD, tmp_path_factory.mktemp("pack"))


@pytest.fixture
def folder(exported, tmp_path):
    """A copy of the tiny pack, to spoil."""
    return shutil.copytree(exported.folder, tmp_path / "copy")


@pytest.fixture
def models(tmp_path, monkeypatch):
    monkeypatch.setenv("FIRSTSIGHT_MODELS", str(tmp_path / "models"))
    return tmp_path / "models"


@pytest.fixture(scope="module")
def encoders():
    """Of the installed default pack."""
    pack = load_pack("dinov2-small")
    return Encoder(pack, "int8"), Encoder(pack, "float")


def test_preprocessing():
    color = np.zeros((224, 224, 3), np.uint8)
    color[3:40, 5:60] = 255, 0, 51
    inputs = Preprocessing((0.5, 0.5, 0.1), (0.25, 0.5, 0.1)).inputs(Crop(color, color.any(axis=2)))
    np.testing.assert_allclose(inputs["image"][0, :, 20, 30], [2, -1, 1], atol=1e-5)
    assert 0 < inputs["image"][0, 0, 39, 30] < 1 and not inputs["image"][0, :, 40:].any()
    assert np.array_equal(inputs["mask"][0, 0], color.any(axis=2))


def test_both_graphs_agree_with_torch_on_a_new_picture(exported, weights):
    (crop,) = render_views(generate_object(9), 1)
    expected = load_encoder(TINY, weights).encode(crop).features
    np.testing.assert_allclose(
        Encoder(exported, "float").encode(crop).features, expected, atol=1e-4
    )
    assert Encoder(exported, "int8").encode(crop).features @ expected > 0.999


def test_graphs_are_portable(exported):
    for precision in ("float", "int8"):
        content = exported.graph_path(precision).read_bytes()
        assert str(Path(torch.__file__).parent.parent).encode() not in content
        assert b'.py"' not in content
        assert onnx.load_from_string(content).ir_version <= 10
    model = onnx.load(exported.graph_path("float"))
    onnx.checker.check_model(model, full_check=True)
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 18)]


def test_identity_follows_weights_and_preprocessing_only(exported, weights, tmp_path):
    save_file(load_file(weights), tmp_path / "resaved", metadata={"saved": "elsewhere"})
    assert load_encoder(TINY, tmp_path / "resaved").encoder_id == exported.manifest.encoder_id
    grey = replace(TINY, preprocessing=Preprocessing((0.5,) * 3, (0.5,) * 3))
    others = load_encoder(grey, weights), load_encoder(TINY, tiny_weights(tmp_path / "other", 1))
    assert exported.manifest.encoder_id not in [other.encoder_id for other in others]


def test_a_model_that_int8_ruins_is_refused_and_leaves_nothing(weights, pictures, tmp_path):
    tensors = load_file(weights)
    # Two huge weights that cancel leave no levels for the others in their rows.
    for name in ("blocks.0.mlp.fc1.weight", "blocks.0.mlp.fc1.bias"):
        tensors[name][1] = tensors[name][0]
    tensors["blocks.0.mlp.fc2.weight"] *= 300
    tensors["blocks.0.mlp.fc2.weight"][:, :2] = torch.tensor([3e4, -3e4])
    save_file(tensors, tmp_path / "fragile")
    with pytest.raises(FirstsightError, match="int8 graph of tiny has drifted"):
        export_pack(
            load_encoder(TINY, tmp_path / "fragile"), pictures, HEAD, tmp_path / "models/tiny"
        )
    assert list(tmp_path.iterdir()) == [tmp_path / "fragile"]


def test_bad_weights_are_refused(weights, tmp_path):
    (tmp_path / "cut").write_bytes(weights.read_bytes()[:-9])
    save_file({"weight": torch.zeros(3)}, tmp_path / "foreign")
    save_file({}, tmp_path / "empty")
    save_file(load_file(weights) | {"norm.bias": torch.zeros(3)}, tmp_path / "misshapen")
    for name in ("missing", "cut", "foreign", "empty", "misshapen"):
        with pytest.raises(FirstsightError, match=f"{name}.*; pass --weights"):
            load_encoder(TINY, tmp_path / name)


@pytest.mark.parametrize(("name", "length"), [("alexnet", 4096), ("resnet152", 2048)])
def test_a_convolutional_pack_gives_torchvisions_last_hidden_layer(
    name, length, pictures, tmp_path
):
    """With random weights."""
    torch.manual_seed(0)
    model = torchvision.models.get_model(name).eval()
    save_file(model.state_dict(), tmp_path / "weights")
    encoder = load_encoder(ENCODERS[name], tmp_path / "weights")
    pack = export_pack(encoder, pictures[:2], HEAD, tmp_path / "pack")
    features, tokens = Encoder(pack).run(pictures[2])

    classifier = [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear)][-1]
    classifier.forward = torch.nn.functional.normalize
    with torch.no_grad():
        expected = model(encoder.inputs(pictures[2])["image"])[0]
    assert list(pack.manifest.graphs) == ["float"] and features.shape == (length,)
    np.testing.assert_allclose(features, expected, atol=1e-4)
    assert tokens.shape in [(36, PATCH_LENGTH), (49, PATCH_LENGTH)]
    with pytest.raises(FirstsightError, match="does not hold weights of resnet50"):
        load_encoder(ENCODERS["resnet50"], tmp_path / "weights")
    shutil.rmtree(tmp_path)  # half a gigabyte


def test_a_cosine_head_is_fitted_and_joins_a_pack(exported, tmp_path):
    rng = np.random.default_rng(0)
    views = 3 + rng.normal(size=(16, 1, 96)) + 0.5 * rng.normal(size=(16, 8, 96))
    views = (views / np.linalg.norm(views, axis=2, keepdims=True)).astype(np.float32)
    pack = with_head(exported, fit_cosine_head(views[:10]), "plain", tmp_path / "plain")
    assert pack == read_pack(tmp_path / "plain") and pack.manifest.name == "plain"
    assert pack.manifest.encoder_id == exported.manifest.encoder_id

    head = VectorHead(pack)
    known = Known.of({str(i): [bare(v) for v in views[i, 1:]] for i in (10, 11)})
    for index in range(10, 16):
        accepted = [
            name for name, s in head.scores(known, bare(views[index, 0])).items() if s >= 0.5
        ]
        assert accepted == ([str(index)] if index < 12 else [])

    fields = {"kind": "vectors", "name": "other", "threshold": 0.5, "objects": 1, "views": 1}
    again = with_head(pack, HeadGraph.of(b"other", **fields), "plain", pack.folder)
    assert list(pack.folder.glob("head-*")) == [again.head_path()]
    with pytest.raises(FirstsightError, match="cannot name"):
        with_head(pack, HeadGraph.of(b"other", **fields), "../up", tmp_path / "up")


def test_a_failed_download_is_one_line(firstsight, models, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "cache")}
    line = firstsight.refuses("models", "export", env=os.environ | offline)
    assert "could not be downloaded" in line and "--weights" in line
    assert not models.exists()


def test_the_advice_names_the_missing_pack(firstsight, folder, models):
    def advice(choice):
        with pytest.raises(FirstsightError) as refusal:
            load_pack(choice)
        return refusal.value.fix

    assert advice("vgg16").startswith("run: firstsight models export vgg16, or on a robot")
    firstsight.json("models", "import", folder)
    assert advice("vgg16").endswith("run: firstsight models export vgg16")
    assert advice("no/such/folder").endswith("run: firstsight models export")


def test_import_list_and_choose(firstsight, folder, models):
    with pytest.raises(FirstsightError, match="run: firstsight models export"):
        load_pack(None)
    (imported,) = firstsight.json("models", "import", folder)
    assert firstsight.json("models", "list") == [imported]
    assert (imported["name"], imported["feature_length"]) == ("tiny", 304)
    assert contents(models / "tiny") == contents(folder)
    assert load_pack(None).folder == load_pack("tiny").folder == models / "tiny"
    assert load_pack(str(folder)).folder == folder

    shutil.copytree(folder, models / "second")
    with pytest.raises(FirstsightError, match=r"--model \(second, tiny\)"):
        load_pack(None)
    shutil.copytree(folder, models / "dinov2-small")
    assert load_pack(None).folder.name == "dinov2-small"
    load_pack(None).graph_path("int8").write_bytes(b"")
    assert ["problem" in line for line in firstsight.json("models", "list")] == [True, False, False]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda m: m.update(format_version=3, novelty=1), "format 3, newer"),
        (lambda m: m.update(format_version=1), "format 1, older.*memory reencode"),
        (lambda m: m.update(name="../outside"), r"\$\.name"),
        (lambda m: m["graphs"]["int8"].update(sha256="../" * 21 + "x"), "sha256"),
        (lambda m: m["graphs"].pop("float"), "graphs"),
        (lambda m: m.update(feature_length=5), "feature_length"),
        (lambda m: m["reference"]["features"].reverse(), "fails its self-test"),
        (lambda m: m["preprocessing"].update(mean_rgb=[3, -3, 3]), "fails its self-test"),
    ],
)
def test_a_wrong_manifest_installs_nothing(folder, models, change, cause):
    edit_manifest(folder, change)
    with pytest.raises(FirstsightError, match=cause):
        import_pack(folder)
    assert list(models.parent.iterdir()) == [folder]


@pytest.mark.parametrize("pattern", ["float-*", "int8-*", "head-*", "reference-*", "pack.json"])
def test_a_cut_or_missing_file_is_refused_and_an_import_repairs_it(folder, models, pattern):
    import_pack(folder)
    (path,) = (models / "tiny").glob(pattern)
    for spoil in (lambda: path.write_bytes(path.read_bytes()[:-9]), path.unlink):
        spoil()
        with pytest.raises(FirstsightError, match=path.name):
            import_pack(models / "tiny")
    import_pack(folder)
    import_pack(models / "tiny")
    assert contents(models / "tiny") == contents(folder)


def with_graph(folder, precision, content):
    """The pack with another graph, under its right hash."""
    old = read_pack(folder).graph_path(precision)
    old.write_bytes(content)
    sha256 = sha256_of(old)
    old.rename(folder / file_name(precision, sha256))
    edit_manifest(folder, lambda manifest: manifest["graphs"][precision].update(sha256=sha256))
    return read_pack(folder)


def test_replacing_a_pack_is_deliberate_and_whole(folder, models):
    installed = import_pack(folder)
    (installed.folder / "notes.onnx").write_text("the user's own")
    before = contents(installed.folder)
    model = onnx.load(installed.graph_path("int8"))
    model.doc_string = "newer" * 200_000
    with_graph(folder, "int8", model.SerializeToString())
    edit_manifest(folder, lambda manifest: manifest.update(encoder_id="tiny-newer"))
    with pytest.raises(FirstsightError, match="--replace"):
        import_pack(folder)

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            import_pack(folder, replace=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(installed.folder) == before

    import_pack(folder, replace=True)
    assert contents(installed.folder) == contents(folder) | {"notes.onnx": before["notes.onnx"]}


def test_an_int8_graph_that_fails_its_self_test_gives_way_to_float(folder):
    model = onnx.load(read_pack(folder).graph_path("int8"))
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.INT8:
            tensor.raw_data = b"\x7f" * len(tensor.raw_data)
    pack = with_graph(folder, "int8", model.SerializeToString())
    assert Encoder(pack).precision == "float"
    with pytest.raises(FirstsightError, match=r"int8 on \w+ has cosine"):
        Encoder(pack, "int8")
    with pytest.raises(FirstsightError, match=r"float on \w+ does not run"):
        Encoder(with_graph(folder, "float", b"no graph"))


def test_export_skips_a_whole_pack_when_asked(firstsight, folder):
    edit_manifest(folder, lambda manifest: manifest.update(name="dinov2-small"))
    before = contents(folder)
    assert (
        firstsight.json("models", "export", "--if-missing", "-o", folder)[0]["feature_length"]
        == 304
    )
    assert contents(folder) == before


def test_an_outdated_head_is_replaced_and_an_outdated_encoder_is_not(
    exported, weights, tmp_path, monkeypatch, capsys
):
    graph = onnx.load_from_string(HEAD.content)
    graph.doc_string = "older"
    folder = with_head(
        exported, evidence_graph(graph.SerializeToString()), "tiny", tmp_path / "old"
    ).folder
    before = contents(folder)
    (tmp_path / HEAD_FILE).write_bytes(HEAD.content)
    monkeypatch.setattr("firstsight.export.encoders._projections", lambda _: {})
    monkeypatch.setitem(ENCODERS, "tiny", replace(TINY, fitted=tmp_path))
    export("tiny", folder, tiny_weights(tmp_path / "other.safetensors", 1), if_missing=True)
    assert contents(folder) == before and "--replace" in capsys.readouterr().err
    export("tiny", folder, weights, if_missing=True)
    assert contents(folder) == contents(exported.folder)


def test_an_upgrade_says_what_to_do_at_each_step(firstsight, folder, models, home, pictures):
    old = View(pictures[0].to_webp(), "render", np.eye(8, dtype=np.float32)[0], 0.1, b"old")
    Memory(home / "memory.db").add("can", [old], encoder_id="tiny-older")
    edit_manifest(import_pack(folder).folder, lambda manifest: manifest.update(format_version=1))
    (photo := home / "can.webp").write_bytes(old.crop_webp)
    assert "models export" in firstsight.refuses("memory", "reencode")
    assert "memory reencode" in firstsight.run("models", "import", folder).stderr
    assert "memory reencode" in firstsight.refuses("recognize", photo)
    assert firstsight.json("memory", "check")[0]["ok"]
    assert firstsight.json("memory", "reencode")[0]["encoded"] == 1
    assert "reencode" not in firstsight.run("models", "import", folder).stderr


def test_the_default_pack_runs_int8_on_a_cpu(encoders, pictures):
    encoder = Encoder(encoders[0].pack)
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        assert (encoder.provider, encoder.precision) == ("CPUExecutionProvider", "int8")
    first, _, again = (encoder.encode(pictures[index]).features for index in (0, 1, 0))
    assert (first.shape, first.dtype) == ((640,), np.float32)
    assert [np.linalg.norm(p(first)) for p in (class_token, appearance)] == pytest.approx(
        [1, 1], 1e-4
    )
    np.testing.assert_array_equal(first, again)


def test_int8_vectors_serve_float_queries(encoders, data):
    folders = sorted((data / "eth80").glob("*_[12]"))
    photos = [[read_photo(path) for path in sorted(f.glob("*.webp"))[1:3]] for f in folders]
    stored, asked = (
        [cut_out(p.color_rgb, p.mask) for p in side] for side in zip(*photos, strict=True)
    )
    int8, exact = (
        np.stack([encoder.encode(crop).features for crop in stored]) for encoder in encoders
    )
    queries = np.stack([encoders[1].encode(crop).features for crop in asked])
    assert (int8 * exact).sum(axis=1).mean() > 0.99
    assert np.abs(queries @ (int8 - exact).T).mean() < 0.01
    right = [((queries @ held.T).argmax(axis=1) == range(16)).sum() for held in (int8, exact)]
    assert right[0] >= max(right[1] - 1, 13)
