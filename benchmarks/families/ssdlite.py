"""SSDLite on MobileNetV3-Large beside torchvision's. Every layer trains, with batch statistics.

It keeps 300 detections from 300 candidates a class.
"""

from functools import partial

from comparison import jaxdet_side
from families import ssd

PEER, SETTINGS, TASKS = ssd.PEER, ssd.SETTINGS, ssd.TASKS
SIZES = ("320x320", "384x512")
TRAIN_TOLERANCE = 0.1  # batch statistics of two single cells magnify rounding

ours = partial(jaxdet_side.imported, "ssdlite:torchvision")
peer = partial(ssd.peer, name="ssdlite320_mobilenet_v3_large", frozen=0)
