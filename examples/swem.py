"""Notes as pooled word vectors (SWEM; Shen et al., arXiv:1805.09843). The vectors are learnt with the classifier."""

import re
from collections import Counter
from copy import deepcopy
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn import functional

PADDING, UNKNOWN = 0, 1
WIDTH, WINDOW, LONGEST, BATCH, EPOCHS = 32, 5, 128, 256, 20


def words(note):
    return re.findall(r"[a-z]+|[0-9]+", note.lower())[:LONGEST]


def encode(notes, vocabulary):
    """Notes x words, padded at the end. An empty note is one unknown word."""
    tokens = np.full((len(notes), LONGEST), PADDING)
    for row, note in zip(tokens, notes, strict=True):
        codes = [vocabulary.get(word, UNKNOWN) for word in words(note)] or [UNKNOWN]
        row[: len(codes)] = codes
    return torch.from_numpy(tokens)


def pool(vectors, lengths, pooling):
    """From notes x words x width to notes x width. A note shorter than the window has one local mean."""
    place, lengths = torch.arange(vectors.shape[1])[:, None], lengths[:, None, None]
    vectors = vectors * (place < lengths)
    if pooling == "mean":
        return vectors.sum(1) / lengths[:, 0]
    if pooling == "local":
        vectors = vectors.unfold(1, WINDOW, 1).sum(-1) / lengths.clamp(max=WINDOW)
        place, lengths = place[: vectors.shape[1]], (lengths - WINDOW + 1).clamp(min=1)
    return vectors.masked_fill(place >= lengths, -torch.inf).max(1).values


def train(features, labels, weights, patients, pooling):
    """A scoring function for the one text column. A tenth of the patients is set aside to say when to stop."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    (column,) = features.columns
    notes = features[column].fillna("")
    aside = torch.from_numpy(np.isin(patients, np.random.default_rng(0).permutation(np.unique(patients))[::10]))
    counts = Counter(word for note in notes[~aside.numpy()] for word in words(note))
    vocabulary = {word: code for code, word in enumerate((w for w, n in counts.items() if n > 1), UNKNOWN + 1)}
    embedding = nn.Embedding.from_pretrained(0.01 * torch.randn(len(vocabulary) + 2, WIDTH), freeze=False)
    head = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1))
    network = nn.ModuleList([embedding, head])

    def log_odds(tokens):
        lengths = (tokens != PADDING).sum(1)
        return head(pool(embedding(tokens[:, : max(lengths.max(), WINDOW)]), lengths, pooling))[:, 0]

    def loss(rows):
        return functional.binary_cross_entropy_with_logits(log_odds(tokens[rows]), labels[rows], weights[rows])

    @torch.no_grad()
    def score(features):
        batches = encode(features[column].fillna(""), vocabulary).split(BATCH)
        return torch.cat([log_odds(batch) for batch in batches]).double().sigmoid().numpy()

    tokens = encode(notes, vocabulary)
    labels, weights = (torch.tensor(np.asarray(array, np.float32)) for array in (labels, weights))
    optimiser, fitting, losses = torch.optim.Adam(network.parameters(), 0.005), torch.where(~aside)[0], []
    while len(losses) < EPOCHS and (not losses or min(losses) in losses[-2:]):
        for rows in fitting[torch.randperm(len(fitting))].split(BATCH):
            optimiser.zero_grad()
            loss(rows).backward()
            optimiser.step()
        with torch.no_grad():
            losses.append(loss(aside).item())
        if losses[-1] == min(losses):
            best = deepcopy(network.state_dict())
    network.load_state_dict(best)
    network.zero_grad()
    score.validation_loss = min(losses)
    return score


POOLINGS = {name: partial(train, pooling=name) for name in ("mean", "maximum", "local")}
mean, maximum, local = POOLINGS.values()  # For `updates.train`.
