"""An LSTM or GRU layer that acts one step at a time, and learns along sequences."""

from rollick.networks.torch.encoders import with_gain
from rollick.networks.torch.setup import Tensor, nn, torch


class RNN(nn.Module):
    """Its state is the hidden vector, followed in an LSTM by the cell."""

    def __init__(self, kind: str, inputs: int, size: int) -> None:
        super().__init__()
        self._is_lstm, self.size = kind == "lstm", size
        self.state_size = 2 * size if self._is_lstm else size
        self.layer = with_gain((nn.LSTM if self._is_lstm else nn.GRU)(inputs, size), 1.0)

    def step(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs and the next state."""
        weights = self.layer.all_weights[0]
        if not self._is_lstm:
            hidden = torch.gru_cell(features, state, *weights)
            return hidden, hidden
        hidden, cell = torch.lstm_cell(features, state.chunk(2, 1), *weights)
        return hidden, torch.cat([hidden, cell], 1)

    def along(self, features: Tensor, state: Tensor, batch_sizes: Tensor) -> Tensor:
        """The outputs for rows in the order of `Sequences.pack`."""
        starts = [part.contiguous()[None] for part in torch.split(state, self.size, 1)]
        packed = nn.utils.rnn.PackedSequence(features, batch_sizes)
        outputs: Tensor = self.layer(packed, tuple(starts) if self._is_lstm else starts[0])[0].data
        return outputs
