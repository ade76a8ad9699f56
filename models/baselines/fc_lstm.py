"""FC-LSTM: a two-layer LSTM encoder and decoder, whose input is the vector of all routers."""

from collections.abc import Sequence

from torch import Tensor, nn

from models.context import HORIZON_STEPS
from models.network import NetworkInput
from models.paper.protocol import PointNetwork

LAYERS = 2
WIDTH = 128


class FCLSTM(PointNetwork):
    arch = "fc-lstm"

    def __init__(self, node_ids: Sequence[str], window_s: int) -> None:
        super().__init__(node_ids, window_s)
        self.encoder = nn.LSTM(self.nodes, WIDTH, LAYERS, batch_first=True)
        self.decoder = nn.LSTM(self.nodes, WIDTH, LAYERS, batch_first=True)
        self.head = nn.Linear(WIDTH, self.nodes)

    def change(self, series: Tensor, inputs: NetworkInput) -> Tensor:
        steps = series.transpose(1, 2)
        _, state = self.encoder(steps)
        decoded, _ = self.decoder(steps[:, -1:].repeat(1, HORIZON_STEPS, 1), state)
        change: Tensor = self.head(decoded)
        return change.transpose(1, 2)
