"""DeepPage's state: a GRU over the clicks before the visit, then a CNN, GRU and attention over its pages."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, one_hot

from tidefeed.features.cards import VECTOR
from tidefeed.features.deeppage import FEEDBACKS
from tidefeed.features.tokens import VOCABULARY
from tidefeed.models.recurrent import MaskedGru
from tidefeed.serving.deeppage import DeepPageOptions

WIDTH = 64
_ITEM, _CATEGORY, _FEEDBACK = VECTOR, 35, 15  # the paper's |E|, |C| and |F|
_CATEGORY_ROWS = 1024
_MOST_MAPPED = 4096  # positions × channels, so that a large grid does not make a huge dense layer
_USER = 16
_GAIN = 10.0  # decay keeps embeddings small, and they must still be heard beside the GRU's state

Feed = Mapping[str, Tensor]


def feature_map(grid: tuple[int, int]) -> tuple[tuple[int, int], tuple[int, int, int]]:
    """The kernel, 2 × 2 unless the grid is thinner, and the channels, rows and columns that it leaves."""
    kernel = min(2, grid[0]), min(2, grid[1])
    rows, columns = grid[0] - kernel[0] + 1, grid[1] - kernel[1] + 1
    return kernel, (max(4, min(WIDTH, _MOST_MAPPED // (rows * columns))), rows, columns)


class PageCnn(nn.Module):
    """[b, slots, inputs] → [b, WIDTH]. The inputs are channels, so no kernel slides along an embedding."""

    def __init__(self, grid: tuple[int, int], inputs: int) -> None:
        super().__init__()
        kernel, (channels, rows, columns) = feature_map(grid)
        self._shape = (*grid, inputs)
        self.convolve = nn.Conv2d(inputs, channels, kernel)
        self.dense = nn.Linear(channels * rows * columns, WIDTH)

    def forward(self, tiles: Tensor) -> Tensor:
        images = tiles.reshape(-1, *self._shape).permute(0, 3, 1, 2)
        return self.dense(self.convolve(images).relu().flatten(1))


def attend(states: Tensor, logits: Tensor, allowed: Tensor) -> Tensor:
    """Σ_t α_t h_t, for states [t, b, width], and logits and a mask [t, b, 1]."""
    return (logits.masked_fill(~allowed, -1e9).softmax(0) * states).sum(0)


class Encoder(nn.Module):
    def __init__(self, options: DeepPageOptions) -> None:
        super().__init__()
        self._variant, self._pages = options.variant, options.pages
        self.item = nn.Linear(VECTOR, _ITEM)
        self.category = nn.Parameter(torch.randn(_CATEGORY_ROWS, _CATEGORY) * 0.1)
        self.feedback = nn.Parameter(torch.randn(FEEDBACKS, _FEEDBACK))
        tile = _ITEM + (0 if self._variant == "items_only" else _CATEGORY + _FEEDBACK)
        flat = self._variant == "no_cnn"
        self.initial = MaskedGru(_ITEM, WIDTH)
        self.page = nn.Flatten() if flat else PageCnn(options.grid, tile)
        self.visit = MaskedGru(options.slots * tile if flat else WIDTH, WIDTH)
        self.attention = nn.Linear(WIDTH, 1, bias=False)  # the paper's bias cancels in the softmax
        self.joined = nn.Linear((1 + self._pages) * WIDTH, WIDTH) if self._variant == "no_page_gru" else None
        self.user = nn.Embedding(VOCABULARY // 2, _USER, padding_idx=0) if options.shortcuts else None
        self.width = WIDTH
        if self.user is not None:
            self.width += _USER
            with torch.no_grad():
                self.user.weight *= 0.01  # a token that was never trained should say next to nothing

    def embed(self, vectors: Tensor, categories: Tensor) -> Tensor:
        """[m, VECTOR], tokens [m] → [E; C], the part of a tile that depends only on its item."""
        if self._variant == "no_embeddings":
            return torch.cat([vectors, one_hot(categories.long() % _CATEGORY, _CATEGORY).float()], 1)
        return torch.cat(
            [self.item(vectors), embedding(categories % _CATEGORY_ROWS, self.category)], 1
        ).tanh()

    def _tiles(self, table: Tensor, feed: Feed) -> Tensor:
        """[p, slots, |X|], zero in an empty slot."""
        tiles, feedback = embedding(feed["tiles"], table), feed["feedback"]
        if self._variant == "items_only":
            tiles = tiles[..., :_ITEM]
        elif self._variant == "no_embeddings":
            tiles = torch.cat([tiles, one_hot(feedback, _FEEDBACK).float()], 2)
        else:
            tiles = torch.cat([tiles, embedding(feedback, self.feedback.tanh())], 2)
        return tiles * (feedback > 0).float()[..., None]

    def _history(self, table: Tensor, feed: Feed) -> Tensor:
        initial = torch.zeros(len(feed["page_counts"]), WIDTH, device=table.device)
        if self._variant != "no_initial_gru":
            clicks = embedding(feed["clicks"], table)[..., :_ITEM]
            initial = self.initial(clicks, feed["click_counts"], initial)
        pages, counts = (
            embedding(feed["pages"], self.page(self._tiles(table, feed))),
            feed["page_counts"][:, None],
        )
        times = torch.arange(pages.shape[0] + 1, device=pages.device)[:, None, None]
        if self.joined is not None:
            steps = torch.cat([initial[None], pages]) * (times <= counts).float()
            steps = torch.cat([steps, steps.new_zeros(self._pages, steps.shape[1], WIDTH)])[: 1 + self._pages]
            return self.joined(steps.transpose(0, 1).flatten(1)).tanh()
        states = self.visit.states(pages, initial)  # [1 + t, b, WIDTH]
        # Before the first page there is only the initial state to attend to.
        first = counts if self._variant == "no_attention" else counts.clamp(max=1)
        return attend(states, self.attention(states), (times >= first) & (times <= counts))

    def forward(self, table: Tensor, feed: Feed, *, deep: bool = True) -> Tensor:
        """[b, width], from what `embed` made of the table. Unless `deep`, only the user's tokens learn."""
        with torch.set_grad_enabled(deep and torch.is_grad_enabled()):
            history = self._history(table, feed)
        if self.user is None:
            return history
        tokens = feed["tokens"]
        user = self.user(tokens).sum(0) * _GAIN / (tokens.clamp(max=1).float().sum(0) + 1).sqrt()[:, None]
        return torch.cat([history, user], 1)
