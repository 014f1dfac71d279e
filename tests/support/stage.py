"""One planted preference, put to a model that ranks lists or to one that places ads."""

from tests.support.offline import SHELF, new_loop, planted_traffic, scores, stock


class Stage:
    name = "default"

    def __init__(self, model):
        self.model = model

    def loop(self, learning=None):
        return new_loop(learning, model=self.model)

    def train(self, loop, rounds):
        """Returns the model's lessons, and the time reached."""
        stock(loop)
        return planted_traffic(loop, rounds)

    def scores(self, loop, user, candidates, ts, **fields):
        return scores(loop, user, candidates, ts, **fields)

    def favourites(self, loop, user, ts):
        found = self.scores(loop, user, SHELF, ts)
        return sorted(found, key=found.get)[-6:]
