"""What type checkers and editors see in place of the lazy names."""

from jaxdet import config as config
from jaxdet import data as data
from jaxdet import detectors as detectors
from jaxdet import evaluation as evaluation
from jaxdet import inference as inference
from jaxdet import losses as losses
from jaxdet import matching as matching
from jaxdet import metrics as metrics
from jaxdet import nn as nn
from jaxdet import ops as ops
from jaxdet import tracking as tracking
from jaxdet.cli.process import tune_process as tune_process
from jaxdet.detectors import build as build
from jaxdet.errors import UserError as UserError
from jaxdet.evaluation import evaluate as evaluate
from jaxdet.exporting.exporter import export as export
from jaxdet.inference.loading import load as load
from jaxdet.structures import Batch as Batch
from jaxdet.structures import Detections as Detections
from jaxdet.structures import Objects as Objects
from jaxdet.structures import Proposals as Proposals
from jaxdet.tracking.run import track as track
from jaxdet.training.run import train as train
from jaxdet.weights.initial import init_variables as init_variables

__version__: str
