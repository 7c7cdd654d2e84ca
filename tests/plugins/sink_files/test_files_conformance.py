import pytest

from relayrl_core import read_trajectories
from relayrl_core.testing import SinkSuite
from relayrl_sink_files import ArrowConfig, CsvConfig, build_arrow, build_csv


class TestFiles(SinkSuite):
    @pytest.fixture(params=["csv", "arrow", "arrow, a file each"])
    def build_sink(self, request, tmp_path):
        if request.param == "csv":
            return lambda context: build_csv(CsvConfig(directory=tmp_path), context)
        config = ArrowConfig(directory=tmp_path, trajectories_per_file=2 if request.param == "arrow" else 1)
        return lambda context: build_arrow(config, context)

    @pytest.fixture
    def read_back(self, tmp_path):
        return lambda: read_trajectories(tmp_path)
