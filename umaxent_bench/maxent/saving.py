"""The distribution and the channel of a saved MaxEnt fit."""

from umaxent_bench.core import arrays
from umaxent_bench.core.archives import Archive
from umaxent_bench.core.inputs import Document
from umaxent_bench.core.probabilities import read_channel
from umaxent_bench.estimation.record import Record

from .distribution import Distribution


def write(model: Distribution, archive: Archive) -> Document:
    return {
        "log_distribution": archive.put(model.scores),
        "channel": archive.put_table(model.channel, model.layout),
    }


def read(header: Document, archive: Archive, record: Record) -> Distribution:
    logs = arrays.floats("the distribution", archive[header["log_distribution"]], {1: "(X,)"})
    if (channel := archive.table(header["channel"])) is None:
        return Distribution(logs, None, None)
    elements = channel.index.tolist() if arrays.is_pandas(channel) else range(len(logs))
    return Distribution(logs, *read_channel("channel", elements, "elements", None, channel))
