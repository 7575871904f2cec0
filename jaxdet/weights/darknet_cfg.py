"""Reading a Darknet `.cfg` file."""

from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from jaxdet import detectors
from jaxdet.data.parsing import read_text
from jaxdet.data.problems import naming
from jaxdet.data.resize import ResizeRule
from jaxdet.errors import UserError
from jaxdet.nn.yolo import sections
from jaxdet.nn.yolo.network import parse_layers

MAX_BYTES = 2**20
_ALIASES = {"[network]": "[net]", "[conv]": "[convolutional]", "[max]": "[maxpool]", "[avg]": "[avgpool]"}
_ALIASES |= {"[conn]": "[connected]"}

# These steer only Darknet's own training, logging or suppression, so the network's outputs are the same without them.
_UNUSED = """
learning_rate stopbackward onlyforward dont_update burnin_update train_only_bn dontsave clip grad_centr dot stream
wait_stream assisted_excitation
"""
_UNUSED_BY_HEADS = f"""{_UNUSED}
jitter resize random max show_details absolute bias_match forced truth_thresh iou_thresh_kind max_delta focal_loss
iou_normalizer obj_normalizer cls_normalizer delta_normalizer label_smooth_eps objectness_smooth counters_per_class
nms_kind beta_nms nms_threshold
"""
# These change the predictions, unless they are 0 or have the value below.
_SWITCHES = """
binary xnor bin_output flipped antialiasing sway rotate stretch stretch_sway coordconv reverse maxpool_depth
maxpool_zero_nonmax scale_wh classfix background dontload dontloadscales flatten extra
"""
_NEUTRAL = dict.fromkeys(_SWITCHES.split(), "0") | {"coords": "4", "scale": "1", "alpha": "1", "beta": "1"}
_NEUTRAL |= {"weights_type": "none", "weights_normalization": "none"}
_INPUT = {"height": "0", "width": "0", "channels": "3", "letter_box": "0"}  # the rest of [net] is Darknet's training


@dataclass
class _Section:
    name: str
    line: int
    options: dict[str, str] = field(default_factory=dict)

    @property
    def place(self) -> str:
        return f"line {self.line}, {self.name}"

    @property
    def text(self) -> str:
        return " ".join([self.name, *(f"{option}={value}" for option, value in self.options.items())])


def read_cfg(path: Path) -> tuple[detectors.Detector, ResizeRule]:
    """The detector that a definition describes, and how it resizes images."""
    with naming(path):
        net, *layers = _sections(read_text(path, MAX_BYTES))
        with naming(net.place):
            height, width, channels, letter_box = (
                sections.number(option, net.options.get(option, default)) for option, default in _INPUT.items()
            )
            if channels not in (1, 3):
                raise UserError(f"channels={channels} is not supported; images are RGB (3) or grey (1)")
            if letter_box and height != width:
                raise UserError(
                    f"letter_box=1 is supported only for a square, not {width}x{height}; "
                    "set width and height to the larger of the two, which needs no other weights"
                )
        suppression = _suppression([net, *layers][-1])

        counts = {_prepare(before, layer) for before, layer in pairwise([net, *layers])} - {0}
        lines = tuple(layer.text for layer in layers)
        parse_layers(lines)
        if len(counts) > 1:
            raise UserError(f"its heads have different numbers of classes: {', '.join(map(str, sorted(counts)))}")
        image = {"height": height, "width": width, "grey": channels == 1, "letterbox": bool(letter_box)}
        settings = {"family": "darknet", "layers": lines, **image, **suppression}
        module = detectors.from_settings(settings, num_classes=counts.pop())
    return module, ResizeRule(height, width, antialias=False, fit="keep" if letter_box else "stretch")


def _sections(text: str) -> list[_Section]:
    found: list[_Section] = []
    for number, line in enumerate(text.splitlines(), 1):
        line = "".join(line.partition("#")[0].partition(";")[0].split())  # as in Darknet, spaces mean nothing
        option, equals, value = line.rstrip(",").partition("=")
        if line.startswith("[") and line.endswith("]"):
            found.append(_Section(_ALIASES.get(line, line), number))
        elif line and not (found and option and equals):
            raise UserError(f"line {number}: expected [section] or option=value, not {line[:40]!r}")
        elif line and found[-1].options.setdefault(option, value) != value and (len(found) > 1 or option in _INPUT):
            # Darknet would take the first value, and OpenCV the last.
            raise UserError(f"line {number}: {option} is given twice in {found[-1].name}; delete one")
    if not found or found[0].name != "[net]":
        raise UserError("it does not start with [net], so it is not a Darknet definition")
    return found


def _suppression(last: _Section) -> dict[str, Any]:
    """The settings for the last layer's `nms_kind`, which is the one that Darknet follows."""
    if last.options.get("nms_kind") == "greedynms":  # Darknet's `box_diou`, whose exponent is fixed
        return {"suppression": "diou", "diou_power": 0.6}
    if last.options.get("nms_kind") != "diounms":
        return {}
    with naming(last.place):
        try:
            return {"suppression": "diou", "diou_power": float(last.options.get("beta_nms", 0.6))}
        except ValueError:
            raise UserError(f"beta_nms takes a number, not {last.options['beta_nms']!r}") from None


def _prepare(before: _Section, section: _Section) -> int:
    """Checks a layer and drops the options that the model does not keep. Returns a head's count of classes, or 0."""
    options, is_head = section.options, section.name in ("[yolo]", "[region]", "[detection]")
    with naming(section.place):
        unused = (_UNUSED_BY_HEADS if is_head else _UNUSED).split()
        for option, value in list(options.items()):
            if option in unused or _NEUTRAL.get(option) == value or (section.name, option) == ("[yolo]", "thresh"):
                del options[option]
        if options.get("activation") == "silu":
            options["activation"] = "swish"
        if options.get("stride_x", "x") == options.get("stride_y"):
            options["stride"] = options.pop("stride_x")
            del options["stride_y"]
        if not is_head:
            sections.parse_layer(section.text)
            return 0

        classes = sections.number("classes", options.pop("classes", "20"))
        head = sections.parse_layer(section.text)
        if isinstance(head, sections.Detection):
            option, needed = "output", head.side**2 * (5 * head.num + classes)
        else:
            option, needed = (
                "filters",
                (len(head.used) if isinstance(head, sections.Yolo) else head.num) * (5 + classes),
            )
        given = before.options.pop(option, "1")
        if classes < 1 or sections.number(option, given) != needed:
            raise UserError(f"with classes={classes}, the layer before it needs {option}={needed}, not {given}")
        return classes
