"""The work of torchvision and transformers on a case, in each of PyTorch's settings.

    default         eager, as the model comes
    channels_last   eager, in that layout, and with large tensors on huge pages
    compiled        also torch.compile on the dense parts, with static shapes, and frozen weights for prediction
    cuda_graphs     also replays the compiled parts as CUDA graphs; only on a GPU

All predict in inference mode, train with a fused optimiser, and use autocast for bfloat16.
"""

import itertools
import math
from functools import partial

from PIL import Image
from timing import cores

from comparison.cases import RATE, Job, detected, trained

SETTINGS = ("default", "channels_last", "compiled")


def torchvision_jobs(model, case, setting, *, randomise, dense):
    """It trains by SGD with momentum and weight decay.

    `randomise(model)` makes the weights that every side then loads, and `dense` names the parts to compile.
    """
    import torch
    from safetensors.torch import load_file, save_file
    from torchvision.io import decode_image

    if not (weights := case.folder / "weights.safetensors").exists():
        torch.manual_seed(0)
        with torch.no_grad():
            randomise(model)
        save_file(model.state_dict(), weights)
    model.load_state_dict(load_file(weights))
    _prepare(model, case, setting, dense)

    if not case.train:
        decoded = [torch.from_numpy(image).permute(2, 0, 1) for image in case.decoded()]
        inputs = {"photo": lambda: [decode_image(case.photo)], "batch": lambda: decoded}
        return _predicting(case, inputs, lambda images: model([image.to(case.device) / 255 for image in images]))

    def create_target(boxes, labels):
        target = {"boxes": boxes, "labels": labels}
        if any("mask" in name for name, _ in model.named_modules()):
            target["masks"] = torch.zeros(len(boxes), case.height, case.width, device=case.device).byte()
            for mask, (x0, y0, x1, y1) in zip(target["masks"], boxes.round().int(), strict=True):
                mask[y0:y1, x0:x1] = 1
        return target

    batches, optimizer = _cycle_batches(case, create_target), partial(torch.optim.SGD, momentum=0.9)
    return _training(model, case, lambda: sum(model(*next(batches)).values()), optimizer)


def transformers_jobs(model, processor, case, setting, *, dense):
    """It trains by AdamW, with clipping. `dense` names the parts to compile."""
    import torch

    layout = _prepare(model, case, setting, dense)

    def detect(images):
        pixels = processor(images, return_tensors="pt", device=case.device)["pixel_values"]
        outputs = model(pixels.contiguous(memory_format=layout))
        return processor.post_process_object_detection(outputs, 0, [case.photo_size] * len(images))

    if not case.train:
        decoded = case.decoded()
        return _predicting(case, {"photo": lambda: [Image.open(case.photo)], "batch": lambda: decoded}, detect)

    def create_target(boxes, labels):
        normalized = boxes / boxes.new_tensor([case.width, case.height] * 2)
        starts, ends = normalized[:, :2], normalized[:, 2:]
        return {"boxes": torch.cat([(starts + ends) / 2, ends - starts], -1), "class_labels": labels}

    batches = _cycle_batches(case, create_target)
    mean, deviation = torch.tensor([processor.image_mean, processor.image_std], device=case.device)[..., None, None]

    def loss():
        pixels, targets = next(batches)
        images = (pixels - mean) / deviation if processor.do_normalize else pixels
        return model(images.contiguous(memory_format=layout), labels=targets).loss

    return _training(model, case, loss, torch.optim.AdamW, clip_norm=0.1)


def scatter(model, gain):
    """Gives every kernel and matrix the deviation `gain(name)` over the root of its fan-in."""
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1:
            tensor.normal_(0, gain(name) * tensor[0].numel() ** -0.5)


def randomise_on_resnet(model):
    """These weights keep activations near 1, and let a few scores in every hundred pass the threshold."""
    scatter(model, lambda name: 0.2 if "bbox_" in name else 1.15)
    for name, tensor in model.state_dict().items():
        if "bn3.weight" in name:
            tensor.fill_(0.4)


def product(side, device, precision):
    """A product of two square matrices."""
    torch = _configured(device)
    matrix = torch.ones(side, side, dtype=getattr(torch, precision), device=device)
    return lambda: (matrix @ matrix)[0, 0].item()


def _configured(device):
    import torch

    torch.set_num_threads(cores())
    if device == "cuda":
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high")  # TF32, as in JAX
    return torch


def _prepare(model, case, setting, dense):
    torch = _configured(case.device)
    layout = torch.contiguous_format if setting == "default" else torch.channels_last
    model.train(case.train).to(case.device, memory_format=layout)
    torch.manual_seed(0)
    if setting in ("compiled", "cuda_graphs"):
        from torch._inductor import config

        config.freezing = not case.train
        for part in dense:
            model.get_submodule(part).compile(
                dynamic=False, mode="reduce-overhead" if setting == "cuda_graphs" else None
            )
    return layout


def _autocast(case):
    import torch

    return torch.autocast(case.device, torch.bfloat16, enabled=case.precision == "bfloat16")


def _cycle_batches(case, create_target):
    """An endless iterator of pixels in 0..1 and each image's target. As in jaxdet, each step transfers the bytes."""
    import torch

    def prepare_batch(arrays):
        images, *columns = map(torch.from_numpy, arrays)
        objects = zip(*(column.to(case.device) for column in columns), strict=True)
        targets = [create_target(boxes[valid], labels[valid]) for boxes, labels, valid in objects]
        return images.pin_memory() if case.device == "cuda" else images, targets

    return (
        (images.to(case.device, non_blocking=True).permute(0, 3, 1, 2) / 255, targets)
        for images, targets in itertools.cycle(list(map(prepare_batch, case.create_batches())))
    )


def _predicting(case, inputs, detect):
    import torch

    def predict(images):
        torch.compiler.cudagraph_mark_step_begin()
        with torch.inference_mode(), _autocast(case):
            return [{name: values.cpu() for name, values in found.items()} for found in detect(images())]

    def describe(found):
        return detected(found[0]["boxes"], found[0]["scores"])

    calls = {task: partial(predict, images) for task, images in inputs.items()}
    return {task: Job(call, describe, flops=partial(_flops, call)) for task, call in calls.items()}


def _training(model, case, loss_of, optimizer_of, clip_norm=None):
    import torch

    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = optimizer_of(parameters, RATE, weight_decay=1e-4, fused=True)

    def train():
        torch.compiler.cudagraph_mark_step_begin()
        optimizer.zero_grad()
        with _autocast(case):
            loss = loss_of()
        loss.backward()
        norm = clip_norm and torch.nn.utils.clip_grad_norm_(parameters, clip_norm)
        optimizer.step()
        return loss.detach(), norm

    def describe(outputs):
        (loss, norm), gradients = outputs, [each.grad for each in parameters if each.grad is not None]
        return trained(loss, norm or torch.nn.utils.get_total_norm(gradients), sum(map(torch.numel, gradients)))

    wait = torch.get_device_module(case.device).synchronize
    return {"train": Job(train, describe, wait, partial(_flops, train))}


def _flops(call):
    """torch's count has no formula for attention on a CPU, and leaves out a convolution's groups in its gradient."""
    import torch
    from torch.utils import flop_counter

    def gradients(output, image, kernel, *options, out_shape):
        transposed, wanted = options[4], options[7]
        return sum(wanted[:2]) * flop_counter.conv_flop_count(image, kernel, output, transposed)

    def attention(query, key, *_, **__):
        return 4 * math.prod(query) * key[-2]

    aten = torch.ops.aten
    formulas = {
        aten.convolution_backward: gradients,
        aten._scaled_dot_product_flash_attention_for_cpu: attention,
        aten._scaled_dot_product_flash_attention_for_cpu_backward: lambda _, *rest, **__: 2 * attention(*rest),
    }
    with flop_counter.FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        call()
    return counter.get_total_flops()
