"""Faster and Mask R-CNN against torchvision, on real photos and randomised weights. `-s` shows the differences."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

import jaxdet
from jaxdet import Batch, matching, ops
from jaxdet.cli import main
from jaxdet.detectors import flatten, nest
from jaxdet.weights.torch_files import from_torch, mapping_of, torch_names
from tests.detectors.parity import relative

pytestmark = [pytest.mark.peer, pytest.mark.real_data]
PARAMETERS = {
    "faster_rcnn:torchvision": 41_755_286,
    "faster_rcnn:torchvision_v2": 43_712_278,
    "mask_rcnn:torchvision": 44_401_393,
    "mask_rcnn:torchvision_v2": 46_359_409,
}
# Our name, theirs, and a value that suits small images.
LIMITS = [
    ("train_candidates", "rpn_pre_nms_top_n_train", 300),
    ("train_proposals", "rpn_post_nms_top_n_train", 200),
    ("candidates", "rpn_pre_nms_top_n_test", 200),
    ("proposals", "rpn_post_nms_top_n_test", 100),
    ("samples", "box_batch_size_per_image", 48),
    ("max_detections", "box_detections_per_img", 30),
]
CANONICAL_SIZE = 56.0  # so that small images' regions reach every level
SIZES, CANVAS = [(144, 192), (135, 181)], (192, 224)  # torchvision pads both to 160x192
LOSSES = {
    "objectness": "loss_objectness",
    "proposal_box": "loss_rpn_box_reg",
    "classification": "loss_classifier",
    "box": "loss_box_reg",
    "mask": "loss_mask",
}


def imported(config, folder, **settings):
    flags = [f"--config.model.{name}={value}" for name, value in settings.items()]
    flags += [f"--config={config}", f"--weights={folder / 'weights.pth'}", f"--output={folder / 'model'}"]
    assert main(["import_weights", *flags]) == 0
    return jaxdet.load(folder / "model")


@pytest.fixture(scope="module")
def photos(shared_data):
    """Two small photos, and their objects as torchvision takes them."""
    coco, images, targets = COCO(shared_data / "coco/annotations/instances_val2017.json"), [], []
    usable = [coco.imgs[i] for i, labels in sorted(coco.imgToAnns.items()) if 4 <= len(labels) <= 8]
    for photo, (height, width) in zip(usable, SIZES, strict=False):
        labels, scale = coco.imgToAnns[photo["id"]], np.array([width / photo["width"], height / photo["height"]] * 2)
        pixels = Image.open(shared_data / "coco/val2017" / photo["file_name"]).convert("RGB")
        images.append(np.array(pixels.resize((width, height))))
        boxes = ops.convert_boxes([each["bbox"] for each in labels], source="xywh", target="xyxy") * scale
        masks = np.stack([Image.fromarray(coco.annToMask(each)).resize((width, height)) for each in labels])
        targets.append(
            {"boxes": np.array(boxes), "labels": np.array([e["category_id"] for e in labels]), "masks": masks}
        )
    canvas = np.random.default_rng(0).integers(0, 256, (2, *CANVAS, 3), np.uint8)
    for place, image in zip(canvas, images, strict=True):
        place[: image.shape[0], : image.shape[1]] = image
    return SimpleNamespace(images=images, targets=targets, canvas=jnp.asarray(canvas), size=jnp.array(SIZES))


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(name, marks=() if name == "mask_rcnn:torchvision" else pytest.mark.full) for name in PARAMETERS
    ],
)
def case(request, peer, photos, tmp_path_factory):
    config, folder = request.param, tmp_path_factory.mktemp("parity")
    inputs = {"config": config, "weights": folder / "weights.pth", "images": photos.images, "targets": photos.targets}
    options = {name: value for _, name, value in LIMITS}
    theirs = peer("faster_rcnn", inputs | {"options": options, "canonical_size": CANONICAL_SIZE})
    detector = imported(config, folder, canonical_size=CANONICAL_SIZE, **{name: value for name, _, value in LIMITS})
    return SimpleNamespace(config=config, detector=detector, theirs=theirs)


def test_the_import_is_whole(case):
    module, params = case.detector.module, flatten(case.detector.variables["params"])
    frozen_norm = module.backbone.frozen_norm  # torchvision keeps frozen batch norm in buffers
    count = sum(array.size for path, array in params.items() if not (frozen_norm and "_norm/" in path))
    unused = 4 * 1025 + (257 if module.mask_side else 0)  # the background's deltas and mask
    assert count + unused == case.theirs["parameters"] == PARAMETERS[case.config]
    names = [case.detector.class_names[label] if label >= 0 else "N/A" for label in case.detector.model.slot_classes]
    assert names == case.theirs["categories"][1:]


def partners(ours, theirs, allowed=True):
    """For each of our boxes, the nearest of theirs. Scores that differ only by rounding may swap places."""
    assert len(ours) == len(theirs) > 20
    distance = np.where(allowed, np.abs(ours[:, None] - theirs).max(axis=2), np.inf)
    return distance.argmin(axis=1), max(distance.min(axis=0).max(), distance.min(axis=1).max())


def test_proposals_detections_and_masks_agree(case, photos):
    def both(module, images, size):
        outputs = module(images, size)
        return outputs.proposals, module.detections(outputs, size)

    run = jax.jit(partial(case.detector.module.apply, method=both))
    results = jax.device_get(run(case.detector.variables, photos.canvas, photos.size))
    for image, theirs in enumerate(case.theirs["detections"]):
        proposals, found = jax.tree.map(lambda values, image=image: values[image], results)
        assert proposals.valid.all() and found.valid.all()
        _, proposal_error = partners(proposals.boxes, case.theirs["proposals"][image])
        partner, box_error = partners(found.boxes, theirs["boxes"], found.labels[:, None] + 1 == theirs["labels"])
        score_error = np.abs(found.scores - theirs["scores"][partner]).max()
        mask_error = np.abs(found.masks - theirs["masks"][partner, 0]).max() if "masks" in theirs else 0
        print(f"proposals {proposal_error:.0e} px, boxes {box_error:.0e} px, {score_error = :.0e}, {mask_error = :.0e}")
        assert max(proposal_error, box_error) < 0.01 and max(score_error, mask_error) < 1e-3


def training_batch(photos, side):
    boxes, labels = ([each[name] for each in photos.targets] for name in ("boxes", "labels"))
    objects = ops.batch_objects(boxes, [each - 1 for each in labels], capacity=8)
    if side:
        masks = np.zeros((2, 8, side, side), np.float32)
        for crops, each, (height, width) in zip(masks, photos.targets, SIZES, strict=True):
            whole = np.tile([0, 0, width, height], (len(each["boxes"]), 1))
            crops[: len(whole)] = ops.crop_masks(each["masks"], whole, each["boxes"], side=side)
        objects = replace(objects, masks=masks)
    return Batch(
        photos.canvas, photos.size, np.ones(2, bool), np.arange(2), jax.random.split(jax.random.key(0)), objects
    )


def give_their_samples(monkeypatch, theirs, first_boxes):
    """Leaves our sampler only the boxes that torchvision drew, and takes its mask targets. The labels stay ours."""
    match = matching.match_by_threshold

    def among_theirs(boxes, objects, **options):
        image = jnp.abs(first_boxes - objects.boxes[0]).sum(axis=1).argmin()
        drawn = jnp.array(theirs["anchors" if options["rescue"] else "regions"])[image]
        near = (jnp.abs(boxes[:, None] - drawn).max(axis=2) < 0.01) & options["anchor_valid"][:, None]
        # Clipping makes equal proposals, of which they may have drawn only some.
        kept = (near & (near.cumsum(axis=0) <= near.sum(axis=1, keepdims=True))).any(axis=1)
        found = match(boxes, objects, **options)
        return replace(found, positive=found.positive & kept, negative=found.negative & kept)

    def their_targets(masks, mask_boxes, boxes, side):
        regions, targets = map(jnp.concatenate, zip(*theirs["mask_targets"], strict=True))
        return targets[jnp.abs(boxes[:, None] - regions).max(axis=2).argmin(axis=1)]

    monkeypatch.setattr(matching, "match_by_threshold", among_theirs)
    monkeypatch.setattr(ops, "crop_masks", their_targets)


@pytest.mark.full
def test_losses_and_gradients_agree_on_the_same_samples(case, photos, monkeypatch):
    """In float64: with so few samples, a ReLU that rounding flips can move float32 gradients by 1e-3."""
    module, theirs = case.detector.module.clone(dtype="float64"), case.theirs
    variables = {path: array.astype("float64") for path, array in flatten(case.detector.variables).items()}
    trained = {
        p: a for p, a in variables.items() if p.startswith("params/") and module.parameter_group(p[7:]) != "frozen"
    }
    batch = training_batch(photos, module.mask_side)
    give_their_samples(monkeypatch, theirs, batch.objects.boxes[:, 0])

    def loss(params, variables, batch):
        losses, _ = module.apply(nest(variables | params), batch, method="loss", mutable=["batch_stats"])
        terms = {name: total / count for name, (total, count) in losses.items()}
        return sum(terms.values()), terms

    with jax.enable_x64(True):
        batch = replace(batch, objects=replace(batch.objects, boxes=np.asarray(batch.objects.boxes, "float64")))
        grads, terms = jax.device_get(jax.jit(jax.grad(loss, has_aux=True))(trained, variables, batch))

    mapping = mapping_of(case.config.partition(":")[0])
    names = torch_names(trained, mapping.torch_layer)
    expected = mapping.adapted({name: from_torch(array) for name, array in theirs["gradients"].items()})
    if not case.config.endswith("v2"):  # with no weights to load, torchvision freezes nothing in v2
        assert set(names.values()) == set(expected)
    assert {LOSSES[name] for name in terms} == set(theirs["losses"])
    errors = {name: relative(value, theirs["losses"][LOSSES[name]]) for name, value in terms.items()}
    pairs = [(grads[path].ravel(), expected[name].ravel()) for path, name in names.items()]
    errors["gradients"] = relative(*map(np.concatenate, zip(*pairs, strict=True)))
    # A bias that batch norm cancels has a gradient of rounding errors.
    errors["worst array"] = max(relative(*pair) for pair in pairs if np.abs(pair[1]).max() > 1e-9)
    print({name: f"{error:.0e}" for name, error in errors.items()})
    assert max(errors.values()) < 1e-5, errors


def test_mask_targets_agree_but_for_torchvisions_half_pixel(case, photos):
    """It samples the whole image's bitmap, half a pixel off. We sample a crop of it."""
    if not (side := case.detector.module.mask_side):
        pytest.skip("this model has no masks")
    objects, errors = training_batch(photos, side).objects, []
    for image, (regions, targets) in enumerate(case.theirs["mask_targets"]):
        own = np.argmax(ops.box_iou(regions, objects.boxes[image]), axis=1)
        ours = ops.crop_masks(objects.masks[image][own], objects.boxes[image][own], regions + 0.5, side=28)
        errors.append(np.abs(ours - targets).ravel())
    print(f"mask targets differ by {np.concatenate(errors).mean():.3f} in the mean")
    assert np.concatenate(errors).mean() < 0.05


@pytest.mark.full
def test_the_unedited_model_predicts_the_same_from_a_photo(peer, shared_data, tmp_path):
    config, photo = "mask_rcnn:torchvision", min((shared_data / "coco/val2017").glob("*.jpg"))
    theirs = peer("faster_rcnn", {"config": config, "options": {}, "weights": tmp_path / "weights.pth", "photo": photo})
    found = imported(config, tmp_path)(photo, threshold=0)
    names = np.array(theirs["categories"])[theirs["labels"]]
    real = names != "N/A"
    partner, box_error = partners(found.boxes, theirs["boxes"][real], np.array(found.names)[:, None] == names[real])
    ours, masks = np.asarray(found.masks), theirs["masks"][real][partner, 0] > 0.5
    overlap = (ours & masks).sum() / (ours | masks).sum()
    print(f"{len(partner)} boxes within {box_error:.0e} px; the pasted masks have IoU {overlap:.3f}")
    assert box_error < 0.05 and np.abs(found.scores - theirs["scores"][real][partner]).max() < 1e-3
    assert overlap > 0.99
