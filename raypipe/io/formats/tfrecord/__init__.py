"""TFRecord files of `tf.train.Example`, without TensorFlow.

frames     the records of a file, with their lengths and checksums
example    the protocol buffer that each record holds
features   a typed column as features, which hold only lists of integers, floats or bytes
source     reading, by an output's own types or else a survey
format     writing
"""

from raypipe.io.formats.tfrecord.format import TfRecordFormat
from raypipe.io.formats.tfrecord.source import TfRecordSource

__all__ = ["TfRecordFormat", "TfRecordSource"]
