"""Three small PyTorch networks over hourly measurements, and their training functions for `updates.train`.

Each encoder takes standardised `values` and their `mask` (cases x steps x variables), and `real` (cases x steps x 1),
which is 0 for padding. It returns a state for each step, and a loss of its own for each case.
"""

import copy
import io
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.distributions import Normal, kl_divergence
from torch.nn import functional

STATIC = ["age", "hours"]
CLASSES = ["under_12h", "12h_to_24h", "over_24h"]
WIDTH, HEADS, LATENT, DROPOUT = 16, 2, 4, 0.1
ROUNDS, BATCHES, BATCH_ROWS, PATIENCE, VALIDATION_ROWS = 20, 20, 128, 4, 5000

torch.set_num_threads(1)


class SAnD(nn.Module):
    """Masked self-attention with positional encoding and dense interpolation (Song et al., arXiv:1711.03905)."""

    points = 4

    def __init__(self, variables):
        super().__init__()
        self.embed, self.project = nn.Linear(2 * variables, WIDTH), nn.Linear(WIDTH, 3 * WIDTH)
        self.feed_forward = nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.ReLU(), nn.Linear(2 * WIDTH, WIDTH))
        self.first_norm, self.second_norm, self.dropout = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH), nn.Dropout(DROPOUT)

    def forward(self, values, mask, real):
        position = real.cumsum(1)  # Counted from the first real step, so that padding does not move it.
        angles = position / 100 ** torch.linspace(0, 1, WIDTH // 2)
        states = self.embed(torch.cat([values, mask], 2)) + torch.cat([angles.sin(), angles.cos()], 2)
        parts = self.project(states).reshape(-1, real.shape[1], 3 * HEADS, WIDTH // HEADS).transpose(1, 2)
        query, key, value = parts.split(HEADS, 1)
        hidden = (position.transpose(1, 2) > position) | (real.transpose(1, 2) == 0)  # Later steps, and padding.
        attention = (query @ key.transpose(2, 3) / (WIDTH // HEADS) ** 0.5 - 1e9 * hidden[:, None]).softmax(3)
        states = self.first_norm(states + self.dropout((attention @ value).transpose(1, 2).flatten(2)))
        return self.second_norm(states + self.dropout(self.feed_forward(states))), 0

    def pool(self, states, real):
        """Dense interpolation: each of a few points in the stay is a mean of the steps, weighted by nearness."""
        length = real.sum(1, keepdim=True).clamp(min=1)
        distance = (real.cumsum(1) / length - torch.arange(1, self.points + 1) / self.points).abs()
        return ((real * (1 - distance) ** 2 / length).transpose(1, 2) @ states).flatten(1)


class Recurrent(nn.Module):
    """A gated recurrent network. A missing value is the last one measured, which is how `values` come."""

    points = 2

    def __init__(self, variables, latent=0):
        super().__init__()
        self.cell = nn.GRUCell(2 * variables + latent, WIDTH)

    def read(self, values, mask, state):
        return torch.cat([values, mask], 1), 0

    def forward(self, values, mask, real):
        state, states, loss = torch.zeros(len(values), WIDTH), [], 0
        for step in range(values.shape[1]):
            inputs, own_loss = self.read(values[:, step], mask[:, step], state)
            state = real[:, step] * self.cell(inputs, state)
            states.append(state)
            loss = loss + real[:, step, 0] * own_loss
        return torch.stack(states, 1), loss / mask.sum((1, 2)).clamp(min=1)

    def pool(self, states, real):
        """The mean state, and the last, without which a trend is hard to learn."""
        return torch.cat([states.sum(1) / real.sum(1).clamp(min=1), states[:, -1]], 1)


class VRNN(Recurrent):
    """A variational recurrent network, which imputes what is missing (Zhang et al., arXiv:1711.04329)."""

    def __init__(self, variables):
        super().__init__(variables, LATENT)
        self.prior, self.posterior = nn.Linear(WIDTH, 2 * LATENT), nn.Linear(2 * variables + WIDTH, 2 * LATENT)
        self.decoder = nn.Linear(LATENT + WIDTH, 2 * variables)

    @staticmethod
    def normal(layer, *inputs):
        mean, spread = layer(torch.cat(inputs, 1)).chunk(2, 1)
        return Normal(mean, functional.softplus(spread) + 0.1, validate_args=False)

    def read(self, values, mask, state):
        """The step with its gaps imputed, and the negative evidence lower bound of what was measured."""
        prior, posterior = self.normal(self.prior, state), self.normal(self.posterior, values * mask, mask, state)
        latent = posterior.rsample() if self.training else posterior.mean
        decoded = self.normal(self.decoder, latent, state)
        loss = kl_divergence(posterior, prior).sum(1) - (mask * decoded.log_prob(values)).sum(1) if self.training else 0
        return torch.cat([torch.where(mask > 0, values, decoded.mean), mask, latent], 1), loss


class Standardise(nn.Module):
    """By the mean and SD of the known values, with outliers clipped. What is unknown becomes 0."""

    def __init__(self, values, known):
        super().__init__()
        columns = np.ma.masked_array(values, ~known).reshape(-1, values.shape[-1])
        self.register_buffer("mean", torch.tensor(columns.mean(0).filled(0)).float())
        self.register_buffer("sd", torch.tensor(columns.std(0).filled(1)).float().clamp(min=1e-3))

    def forward(self, values, known):
        return torch.where(known, ((values - self.mean) / self.sd).clamp(-4, 4), 0.0)


class Network(nn.Module):
    """An encoder with a head. The hourly head reads the latest step, and the others pool all the steps."""

    def __init__(self, encoder, inputs, rates, *, hourly=False, ordinal=False):
        super().__init__()
        values, mask, static = (part.numpy() for part in inputs)
        self.scale, self.scale_static = Standardise(values, mask > 0), Standardise(static, ~np.isnan(static))
        self.encoder, self.hourly, self.ordinal = encoder(values.shape[2]), hourly, ordinal
        self.head = nn.Linear(WIDTH * (1 if hourly else encoder.points) + len(STATIC), len(rates))
        self.head.bias.data = rates.log() if ordinal else rates.logit()

    def logits(self, values, mask, static):
        seen = mask.cumsum(1) > 0
        real = seen.float().amax(2, keepdim=True)
        states, loss = self.encoder(self.scale(values, seen), mask, real)
        summary = states[:, -1] if self.hourly else self.encoder.pool(states, real)
        return self.head(torch.cat([summary, self.scale_static(static, ~static.isnan())], 1)), loss

    def forward(self, values, mask, static):
        logits, _ = self.logits(values, mask, static)
        return logits.softmax(1) if self.ordinal else logits.sigmoid()

    def loss(self, values, mask, static, targets, weights):
        logits, extra_loss = self.logits(values, mask, static)
        criterion = functional.cross_entropy if self.ordinal else functional.binary_cross_entropy_with_logits
        missed = criterion(logits, targets, reduction="none").reshape(len(logits), -1).mean(1)
        return (weights * (missed + 0.1 * extra_loss)).mean()


def tensors(*arrays):
    return [torch.from_numpy(np.require(array, np.float32, "W")) for array in arrays]


def fit(encoder, features, labels, sequences, weights, patients, hourly):
    """Adam, stopped early by the loss on a fifth of the patients."""
    torch.manual_seed(0)
    rng, labels = np.random.default_rng(0), np.asarray(labels).reshape(len(features), -1)
    ordinal = labels.dtype.kind in "OU"
    targets = labels == np.array(CLASSES) if ordinal else labels
    data = tensors(sequences.values, sequences.mask, features[STATIC], targets, weights)
    aside = (rng.random(patients.max() + 1) < 0.2)[patients]
    training, validation = np.flatnonzero(~aside), rng.permutation(np.flatnonzero(aside))[:VALIDATION_ROWS]
    sample, rates = rng.permutation(training)[:VALIDATION_ROWS], data[3].mean(0).clamp(1e-3, 1 - 1e-3)
    network = Network(encoder, [part[sample] for part in data[:3]], rates, hourly=hourly, ordinal=ordinal)
    optimiser, losses = torch.optim.AdamW(network.parameters(), 0.005, weight_decay=0.1), []
    for _ in range(ROUNDS):
        network.train()
        for batch in rng.choice(training, (BATCHES, BATCH_ROWS)):
            optimiser.zero_grad()
            network.loss(*(part[batch] for part in data)).backward()
            optimiser.step()
        with torch.no_grad():
            losses.append(network.eval().loss(*(part[validation] for part in data)).item())
        if losses[-1] == min(losses):
            best = copy.deepcopy(network)
        elif len(losses) - np.argmin(losses) > PATIENCE:
            break
    return best.requires_grad_(False)


def as_onnx(network):
    """The graph's inputs have the names by which driftrounds matches them."""
    names, file = ["sequence", "mask", "numeric"], io.BytesIO()
    steps = torch.ones(2, 2, len(network.scale.mean))
    axes = {name: {0: "cases", 1: "steps"} for name in names[:2]} | {"numeric": {0: "cases"}, "risk": {0: "cases"}}
    example = steps, steps.clone(), torch.ones(2, len(STATIC))
    torch.onnx.export(network, example, file, input_names=names, output_names=["risk"], dynamic_axes=axes, dynamo=False)
    return file.getvalue()


def as_function(network):
    return lambda features, sequences: network(*tensors(sequences.values, sequences.mask, features[STATIC])).numpy()


def train(encoder, deploy, features, labels, sequences, weights, patients, hourly=False):
    return deploy(fit(encoder, features, labels, sequences, weights, patients, hourly))


sand = partial(train, SAnD, as_onnx)
vrnn = partial(train, VRNN, as_function)
recurrent = partial(train, Recurrent, as_function)
sand_hourly, vrnn_hourly, recurrent_hourly = (partial(network, hourly=True) for network in (sand, vrnn, recurrent))
