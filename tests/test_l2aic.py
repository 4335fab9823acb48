import dataclasses
import json
import shutil
import subprocess
import sys
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
from msgspec.structs import replace as changed
from PIL import Image
from safetensors.torch import save_file

from firstsight.export.encoders import ENCODERS, load_encoder
from firstsight.export.l2aic.episodes import Examples, Gallery
from firstsight.export.l2aic.networks import MetaClassifier
from firstsight.export.l2aic.settings import PROCEDURES, VARIANTS, Settings
from firstsight.export.l2aic.trained import TrainedHead
from firstsight.export.l2aic.training import train
from firstsight.export.tuning import fine_tune
from firstsight.runtime.crops import cut_out
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.recognition.description import Description
from firstsight.runtime.recognition.heads import padded
from firstsight.runtime.recognition.known import Known
from firstsight.runtime.recognition.pack import load_pack

QUICK = Settings(variant="smaller-fc", n=3, k=2, batch=16, max_steps=25, check_steps=10)


def clusters(count, views, seed=0, dimensions=4):
    """Each coordinate is there eight times, as real features are redundant enough for dropout."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(count, 1, dimensions))
    points = (centres + 0.05 * rng.normal(size=(count, views, dimensions))).repeat(8, axis=2)
    return (points / np.linalg.norm(points, axis=2, keepdims=True)).astype(np.float32)


DATA = {f"class {index:03}": own for index, own in enumerate(clusters(30, 4))}


@cache
def learned(variant, procedure="default"):
    steps = 200 if VARIANTS[variant].pair == "joined" else 80
    options = {"max_steps": steps, "check_steps": steps, "n": 15, "batch": 48, "k": 2}
    return train(
        DATA, Settings(variant=variant, procedure=procedure, learning_rate=1e-3, **options)
    )


def weights_of(head, part=""):
    tensors = head.network.state_dict()
    return torch.cat([tensors[name].ravel() for name in tensors if name.startswith(part)])


def separation(head):
    """On new classes: how often a view's own class outscores another, and by how much."""
    new = clusters(100, 3, seed=1)
    own, other = head.scores(new[:, 0], np.stack([new, np.roll(new, 1, 0)], 1)[:, :, 1:]).T
    return (own[:, None] > other).mean(), own.mean() - other.mean()


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_head_learns_to_accept_new_classes(variant):
    auroc, gap = separation(learned(variant))
    assert auroc > 0.95 and gap > 0.5


@pytest.mark.parametrize("procedure", list(PROCEDURES)[1:])
def test_each_procedure_learns(procedure):
    auroc, gap = separation(learned("l2ac", procedure))
    assert auroc > 0.95 and gap > 0.5


def test_only_the_frozen_procedure_keeps_its_matching_layer():
    frozen, two_step = (changed(QUICK, procedure=own) for own in ("frozen-matching", "two-step"))
    heads = [train(DATA, own) for own in (frozen, changed(frozen, aggregation_rate=0.1), two_step)]
    matching = [weights_of(head, "matching") for head in heads]
    assert matching[0].equal(matching[1]) and not matching[0].equal(matching[2])
    assert not weights_of(heads[0], "aggregation").equal(weights_of(heads[1], "aggregation"))


@pytest.mark.parametrize(
    ("variant", "widths"),
    [
        ("default", [(200, 2048), (2048, 1), (20, 1)]),
        ("cosine", [(20, 1)]),
        ("no-lstm", [(200, 2048), (2048, 1), (10, 256), (256, 256), (256, 64), (64, 1)]),
        ("smaller-fc", [(100, 512), (1024, 512), (512, 1), (20, 1)]),
        ("abssub", [(100, 2048), (2048, 1), (20, 1)]),
        ("concat", [(200, 2048), (2048, 1), (20, 1)]),
        ("extended-similarity", [(200, 2048), (2048, 1024), (1024, 128), (128, 1), (20, 1)]),
        ("l2ac", [(200, 512), (512, 1), (2, 1)]),
    ],
)
def test_layers_have_the_published_sizes(variant, widths):
    layers = MetaClassifier(VARIANTS[variant], 100, 10).modules()
    assert [(x.in_features, x.out_features) for x in layers if hasattr(x, "in_features")] == widths


@pytest.mark.parametrize("variant", ["no-lstm", "default", "l2ac"])
def test_a_primed_aggregation_starts_as_a_mean(variant):
    scores, errors = torch.tensor([[0.1, 0.3], [0.3, 0.7], [0.7, 0.9]]), []
    for primed in (True, False):
        network = train(DATA, changed(QUICK, variant=variant, max_steps=1, primed=primed)).network
        errors.append((network.aggregation(scores).sigmoid()[:, 0] - scores.mean(1)).abs().max())
    assert errors[0] < 0.1 < errors[1]


def test_the_aggregation_sees_the_most_similar_last():
    network, seen = MetaClassifier(VARIANTS["cosine"], 2, 2), []
    network.aggregation.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    network(torch.tensor([1.0, 0]), torch.eye(2)[None])
    assert seen[0].tolist() == [[0, 1]]


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_saved_head_runs_in_onnx_runtime_as_in_torch(variant, tmp_path):
    head = learned(variant)
    head.save(tmp_path / "head")
    loaded = TrainedHead.load(tmp_path / "head")
    content = loaded.to_onnx()
    model = onnx.load_from_string(content)
    assert loaded.record == head.record and model.ir_version <= 10
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 18)]
    session = onnxruntime.InferenceSession(content)
    new = clusters(9, 3, seed=2)
    for n in (1, 2, 9):
        (scores,) = session.run(["scores"], {"query": 3 * new[0, 0], "views": new[:n, 1:] / 2})
        np.testing.assert_allclose(scores, head.scores(new[:1, 0], new[None, :n, 1:])[0], atol=1e-5)
    fast = head.scores(new[:1, 0], new[None, :, 1:], fast=True)[0]
    np.testing.assert_allclose(fast, scores, atol=0.03)


def test_batched_ranking_is_the_runtimes():
    vectors = clusters(60, 1, dimensions=8)[:, 0]
    classes, queries = np.split(vectors[:40], [1, 3, 10, 25]), vectors[40:]
    known = Known.of(
        {
            str(i): [Description(v, None, None, None, False) for v in own]
            for i, own in enumerate(classes)
        }
    )
    gallery = Gallery(classes)
    for query, nearest, rows in zip(queries, *gallery.rank(queries, 3, 4), strict=True):
        ranked = known.rank(query, 3, 4)
        # The runtime's vectors are rounded, so near ties may swap.
        means = known.means(range(len(classes))) @ query
        np.testing.assert_allclose(means[nearest], [means[r.index] for r in ranked], atol=0.01)
        for near in known.rank(query, 5, 4):
            for own in rows[nearest == near.index]:
                cosines = gallery.features @ query
                np.testing.assert_allclose(cosines[own], cosines[padded(near.rows, 4)], atol=0.01)


@pytest.mark.parametrize(
    ("procedure", "positives"),
    [
        ("default", [[1, 2]]),
        ("reverse-ranking", [[4, 5]]),
        ("extended-ranking", [[1, 2], [3, 4]]),
    ],
)
def test_a_querys_examples(procedure, positives):
    angles_rad = np.array([0.0, 3.0, 1.0, 2.0])[:, None] + 0.1 * np.arange(6)
    gallery = Gallery(list(np.stack([np.cos(angles_rad), np.sin(angles_rad)], axis=2)))
    examples = Examples.of(gallery, PROCEDURES[procedure], n=2, k=2)
    first = examples.queries == 0
    assert examples.views[first & examples.is_same].tolist() == positives
    assert examples.views[first & ~examples.is_same].tolist() == [[12, 13], [18, 19]]
    assert not (examples.views == examples.queries[:, None]).any()


@pytest.mark.parametrize(("procedure", "stop_at"), [("default", 2), ("two-step", 5)])
def test_a_resumed_run_equals_an_uninterrupted_one(procedure, stop_at, tmp_path):
    settings, checks, later = changed(QUICK, procedure=procedure), [], []

    def interrupt(check):
        checks.append(check)
        if len(checks) == stop_at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(DATA, settings, tmp_path, interrupt)
    resumed, whole = train(DATA, settings, tmp_path, later.append), train(DATA, settings)
    assert [check.step for check in later if check.stage == "whole"] == [20, 25]
    assert resumed.record.best.step > 10 and weights_of(resumed).equal(weights_of(whole))
    assert not weights_of(train(DATA, changed(settings, seed=1))).equal(weights_of(whole))

    longer = changed(settings, max_steps=40)
    assert weights_of(train(DATA, longer, tmp_path)).equal(weights_of(train(DATA, longer)))
    with pytest.raises(FirstsightError, match="other k, features"):
        train(DATA | {"more": DATA["class 000"]}, changed(settings, k=3), tmp_path)
    for path in tmp_path.glob("*.safetensors"):
        path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(FirstsightError, match="damaged"):
        train(DATA, settings, tmp_path)


def test_training_stops_early_and_keeps_the_best():
    settings = changed(QUICK, variant="cosine", max_steps=None, patience=3, aggregation_rate=0.3)
    checks = []
    head = train(DATA, settings, progress=checks.append)
    best = head.record.best
    assert best == checks[-4] and best.f1 == max(check.f1 for check in checks)
    assert weights_of(head).equal(weights_of(train(DATA, changed(settings, max_steps=best.step))))
    assert train(DATA, changed(settings, max_seconds=1e-9)).record.best.step == 1
    assert sorted(head.record.training_classes + head.record.validation_classes) == list(DATA)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"variant": "lstm"}, "no head 'lstm'; choose from default, cosine"),
        ({"procedure": "fast"}, "no procedure"),
        ({"variant": "cosine", "procedure": "two-step"}, "no matching layer"),
        ({"k": 0}, "k cannot be 0"),
        ({"n": 10**6}, "too large"),
        ({"max_seconds": float("nan")}, "cannot be nan"),
    ],
)
def test_bad_settings_are_refused(change, cause):
    with pytest.raises(FirstsightError, match=cause):
        Settings(**change)


def test_bad_classes_are_refused():
    few = dict(zip("abc", clusters(3, 2), strict=True))
    for more, cause in [
        ({}, "3 classes"),
        ({"d": few["a"][:1]}, "'d' has fewer than two"),
        ({"d": few["a"] * np.nan}, "not numbers"),
    ]:
        with pytest.raises(FirstsightError, match=cause):
            train(few | more, QUICK)
    assert train(few | {"d": -few["a"]}, QUICK).record.validation_classes


def pattern(kind, variation):
    """Stripes, whose colours and period make the class."""
    rng = np.random.default_rng(kind)
    colors_rgb, period = rng.integers(0, 256, (2, 3), np.uint8), rng.integers(3, 16)
    rows, columns = np.indices((64, 64)) + variation
    across = [rows, columns, rows + columns][kind % 3]
    return colors_rgb[across // period % 2]


def test_fine_tuning_changes_the_last_blocks_and_the_identity(tmp_path):
    torch.manual_seed(0)
    options = {"embed_dim": 16, "depth": 3, "num_heads": 2, "patch_size": 56, "init_values": 1}
    recipe = dataclasses.replace(ENCODERS["dinov2-small"], timm_options=options, fitted=None)
    model = timm.create_model(recipe.timm_model, img_size=224, num_classes=0, **options)
    save_file(model.state_dict(), tmp_path / "weights")
    encoder, checks = load_encoder(recipe, tmp_path / "weights"), []
    classes = {
        str(kind): [partial(cut_out, pattern(kind, index), None) for index in range(3)]
        for kind in range(3)
    }
    tuned = fine_tune(encoder, classes, 2, epochs=6, progress=checks.append)
    before, after = (each.module.backbone.state_dict() for each in (encoder, tuned))
    moved = {
        ".".join(name.split(".")[:2]) for name in before if not before[name].equal(after[name])
    }
    assert moved == {"blocks.1", "blocks.2", "norm.weight", "norm.bias"}
    assert checks[-1].loss < checks[0].loss and tuned.encoder_id != encoder.encoder_id

    fine_tune(encoder, classes, 2, epochs=3, checkpoint=tmp_path)
    assert (
        fine_tune(encoder, classes, 2, epochs=6, checkpoint=tmp_path).encoder_id == tuned.encoder_id
    )
    with pytest.raises(FirstsightError, match="give 1 to 3"):
        fine_tune(encoder, classes, 4)


def test_an_interrupted_command_resumes_and_its_pack_recognises(firstsight, tmp_path, monkeypatch):
    encoder = load_pack("dinov2-small").folder
    monkeypatch.setenv("FIRSTSIGHT_MODELS", str(tmp_path / "models"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for kind in range(13):
        folder = tmp_path / ("data" if kind < 10 else "new") / str(kind)
        folder.mkdir(parents=True)
        for index in range(3):
            Image.fromarray(pattern(kind, index)).save(folder / f"{index}.png")
    command = ["models", "train", tmp_path / "data", "--encoder", encoder, "--head", "cosine"]
    command += ["--k", 2, "--name", "stripes"]

    program = Path(sys.executable).with_name("firstsight")
    endless = [program, *map(str, command), "--epochs", "100000", "--patience", "1000"]
    with subprocess.Popen(endless, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("step 200" in line for line in process.stderr)
        finally:
            process.kill()
    assert "--resume" in firstsight.refuses(*command)
    result = firstsight.run(*command, "--resume", "--json")
    assert result.returncode == 0 and "step 100:" not in result.stderr, result.stderr
    assert json.loads(result.stdout)["head"] == "l2aic-cosine"

    queries = [
        (tmp_path / f"new/{kind}/0.png").rename(tmp_path / f"{kind}.png") for kind in (10, 11, 12)
    ]
    shutil.rmtree(tmp_path / "new/12")
    firstsight.json("learn", "--classes", tmp_path / "new", "--model", "stripes")
    lines = firstsight.json("recognize", *queries, "--model", "stripes")
    assert [line["objects"][0]["label"] for line in lines] == ["10", "11", None]
