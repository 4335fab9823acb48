import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torchvision.models.detection import (
    MaskRCNN,
    MaskRCNN_ResNet50_FPN_Weights,
    maskrcnn_resnet50_fpn,
)
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from firstsight.export.masks import export_masks, load_mask_rcnn
from firstsight.runtime.capture.folder import write_folder
from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.perception.segmentation import segment
from firstsight.runtime.recognition.installation import check_target, import_pack
from firstsight.runtime.recognition.masks import MaskModel, fit_picture, load_mask_model
from firstsight.runtime.recognition.pack import installed_folders, load_pack
from firstsight.tools.simulation.camera import SimulatedCamera, orbit, place
from firstsight.tools.simulation.objects import generate_object

WIDTH, HEIGHT = 128, 96


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.setenv("FIRSTSIGHT_MODELS", str(tmp_path / "models"))
    return tmp_path / "models"


@pytest.fixture(scope="module")
def frames():
    return list(SimulatedCamera().film([place(generate_object(0))], orbit(np.zeros(3), 2, 0.6)))


@pytest.fixture(scope="module")
def network():
    """Small and random, with biases that make it sure of large masks."""
    torch.manual_seed(0)
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None, trainable_layers=5)
    model = MaskRCNN(
        backbone,
        num_classes=2,
        min_size=HEIGHT,
        max_size=WIDTH,
        rpn_post_nms_top_n_test=20,
        box_detections_per_img=5,
    )
    model.roi_heads.box_predictor.cls_score.bias.data[1] = 3
    model.roi_heads.mask_predictor.mask_fcn_logits.weight.data *= 0.2
    model.roi_heads.mask_predictor.mask_fcn_logits.bias.data[:] = 1
    return model.eval()


@pytest.fixture(scope="module")
def pack(network, frames, tmp_path_factory):
    folder = tmp_path_factory.mktemp("masks")
    return export_masks(network, [frames[0].color_rgb], folder, (WIDTH, HEIGHT))


@pytest.fixture
def copy(pack, tmp_path):
    return Path(shutil.copytree(pack.folder, tmp_path / "copy"))


def test_masks_are_those_of_torchvision_on_a_fresh_picture(network, pack, frames):
    color_rgb = frames[1].color_rgb[::5, ::5]
    network.roi_heads.score_thresh = pack.manifest.min_score
    with torch.no_grad():
        (expected,) = network([torch.from_numpy(color_rgb.transpose(2, 0, 1) / np.float32(255))])
    model = load_mask_model(str(pack.folder))
    boxes_xyxy, scores, _ = model.run(fit_picture(color_rgb, WIDTH, HEIGHT)[0], 0.7)
    assert boxes_xyxy == pytest.approx(expected["boxes"].numpy(), abs=0.01)
    assert scores == pytest.approx(expected["scores"].numpy(), abs=1e-4)
    masks, true = model(color_rgb), expected["masks"][:, 0].numpy() > 0.5
    assert masks.shape == (5, HEIGHT, WIDTH)
    # torchvision rounds each box to whole pixels before it pastes.
    assert (masks & true).sum() / (masks | true).sum() > 0.85


def test_masks_are_scaled_back_to_the_picture(pack, frames):
    model, small_rgb = MaskModel(pack), frames[0].color_rgb[::5, ::5][:72]
    small, large = model(small_rgb), model(small_rgb.repeat(5, axis=0).repeat(5, axis=1))
    assert large.shape == (5, 360, 640) and small.any()
    assert np.array_equal(large[:, 2::5, 2::5], small)


def test_segmentation_takes_the_masks(pack, frames):
    (found,) = segment(frames[0], MaskModel(pack)(frames[0].color_rgb)[:1])
    assert found.box_xyxy == segment(frames[0])[0].box_xyxy


def test_a_scene_is_scanned_with_a_mask_model(firstsight, pack, tmp_path):
    box = place(generate_object(0))
    write_folder(
        SimulatedCamera().film([box], orbit(box.centre_m, 6, turns=0.1)), tmp_path / "film"
    )
    command = "scan", tmp_path / "film", "--all", "-o", tmp_path / "thing.ply", "--masks"
    assert "nowhere" in firstsight.refuses(*command, "nowhere")
    (found,) = firstsight.json(*command, pack.folder)
    assert found["size_m"][2] == pytest.approx(box.mesh.size_m[2], abs=0.005)


def test_a_picture_may_hold_no_instance(copy, frames):
    manifest = json.loads((copy / "masks.json").read_text())
    (copy / "masks.json").write_text(json.dumps(manifest | {"min_score": 1.0}))
    assert load_mask_model(str(copy))(frames[0].color_rgb).shape == (0, 480, 640)


def test_a_grey_picture_is_refused(pack):
    with pytest.raises(FirstsightError, match="is no picture"):
        MaskModel(pack)(np.zeros((8, 8), np.uint8))


def test_a_mask_pack_is_imported_and_listed_but_is_no_encoder(firstsight, pack, models):
    row = {"name": "mask-rcnn", "folder": str(models / "mask-rcnn"), "kind": "masks"}
    assert firstsight.json("models", "import", pack.folder) == [row]
    assert firstsight.json("models", "list") == [row]
    assert firstsight.json("models", "export", "mask-rcnn", "--if-missing") == [row]
    assert load_mask_model("mask-rcnn").pack.manifest == pack.manifest
    assert installed_folders() == []
    with pytest.raises(FirstsightError, match="no model pack 'dinov2-small'"):
        load_pack(None)


def test_one_folder_never_holds_both_kinds(network, pack, tmp_path):
    with pytest.raises(FirstsightError, match="holds a mask pack"):
        check_target(pack.folder, "encoder", replace=True)
    (tmp_path / "pack.json").write_text("{}")
    with pytest.raises(FirstsightError, match="holds an encoder"):
        export_masks(network, [], tmp_path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"sha256": "0" * 64}, "lacks masks-000000000000.onnx"),
        ({"name": "../up"}, "is damaged"),
        ({"format_version": 2}, "newer than 1"),
        ({"width_pixels": 64}, "does not run"),
        ({"reference": {"min_score": 0, "scores": [0.1]}}, "other scores than torch"),
    ],
)
def test_a_wrong_pack_is_not_installed(copy, models, change, cause):
    manifest = json.loads((copy / "masks.json").read_text())
    (copy / "masks.json").write_text(json.dumps(manifest | change))
    with pytest.raises(FirstsightError, match=cause):
        import_pack(copy)
    assert not models.exists()


def test_a_cut_graph_is_refused(copy, pack):
    (copy / pack.graph_path.name).write_bytes(b"cut")
    with pytest.raises(FirstsightError, match="its hash is not the manifest's"):
        load_mask_model(str(copy))


def test_a_missing_pack_says_how_to_make_one():
    with pytest.raises(FirstsightError, match="run: firstsight models export mask-rcnn"):
        load_mask_model("mask-rcnn")


def test_weights_come_from_a_safetensors_file(tmp_path):
    state = maskrcnn_resnet50_fpn(weights=None, weights_backbone=None, num_classes=3).state_dict()
    # Trained detectors have frozen batch norms, which count no batches.
    state = {name: tensor for name, tensor in state.items() if "num_batches" not in name}
    save_file(state, tmp_path / "weights")
    loaded = load_mask_rcnn(tmp_path / "weights").state_dict()
    assert all(torch.equal(tensor, loaded[name]) for name, tensor in state.items())


def test_other_weights_are_refused(tmp_path):
    save_file({"a": torch.zeros(1)}, tmp_path / "other")
    torch.save({"a": torch.zeros(1)}, tmp_path / "pickled")
    causes = {"other": "no Mask R-CNN's", "pickled": "not a whole safetensors", "none": "no file"}
    for name, cause in causes.items():
        with pytest.raises(FirstsightError, match=cause):
            load_mask_rcnn(tmp_path / name)


def test_a_cached_download_may_hold_only_tensors(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    cached = tmp_path / "hub/checkpoints" / Path(MaskRCNN_ResNet50_FPN_Weights.COCO_V1.url).name
    cached.parent.mkdir(parents=True)
    torch.save({"a": Path("an object")}, cached)
    with pytest.raises(FirstsightError, match="UnpicklingError"):
        load_mask_rcnn()
