"""The light head's network in torch, with its training and its export to ONNX."""

import logging
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, gelu, layer_norm, relu

from raypruner.heads.config import HeadConfig
from raypruner.heads.light.cues import Cues, cues_of
from raypruner.heads.light.ranking import scores_from
from raypruner.heads.light.scorer import graph_inputs
from raypruner.heads.light.texts import HASHES
from raypruner.heads.line_head import MemberLinear
from raypruner.heads.network import NO_FOLD, Loss
from raypruner.logs.step import Call, Step

Inputs = dict[str, Tensor]
"""See `graph_inputs`."""

_WORD_SIZE = 24
# A term gets an embedding only if it is this common, so that the head learns no single project's names.
_FEWEST_GROUPS, _FEWEST_SAMPLES = 3, 12
_SAMPLES_TO_STANDARDIZE_ON = 1024
_USUAL_LINES = 100
_SHARE_WITH_REPLY = 0.25
_RARE_LOGIT = -4.0
# Hindsight's chances are less sure than a labeller's. Quotes are so rare that their loss needs more weight.
_HINDSIGHT_WEIGHT, _QUOTE_WEIGHT = 0.5, 5
# ONNX Runtime 1.20, the oldest that an install may have, reads these.
_ONNX_OPSET, _ONNX_IR_VERSION = 20, 10


@dataclass(frozen=True)
class CueBatch:
    """Training samples end to end, with no padding."""

    inputs: Inputs
    lengths: Tensor
    folds: Tensor
    chars: np.ndarray
    targets: Tensor
    """[2, lines]: whether each line is needed, and whether it is quoted later."""
    known: Tensor
    """[2, samples]: whether a labeller gave the first row of targets, and whether the second is known."""

    @property
    def rows(self) -> int:
        return len(self.chars)


class _Standardize(nn.Module):
    """Centres each cue, and holds it to the range that training saw, so that an unusual output is no surprise."""

    statistics: Tensor

    def __init__(self, rows: np.ndarray) -> None:
        super().__init__()
        rows = rows.astype(np.float32)
        # The constant keeps a rare flag from growing large.
        statistics = [rows.min(0), rows.max(0), rows.mean(0), 1 / (rows.std(0) + 0.15)]
        self.register_buffer("statistics", torch.tensor(np.array(statistics)))

    def forward(self, cues: Tensor) -> Tensor:
        low, high, mean, scale = self.statistics
        return (cues.maximum(low).minimum(high) - mean) * scale


class LightNetwork(nn.Module):
    """An ensemble with a member for each fold of the training data, which that member never learns from.

    States are [rows, members, size], so that one look-up of a row serves all members.
    """

    vocabulary: Tensor
    commonness: Tensor

    def __init__(self, config: HeadConfig, samples: Sequence[Cues], groups: Sequence[str]) -> None:
        """`groups` names the repository or task of each sample."""
        super().__init__()
        self.config, members, size, first = config, config.folds, config.size, samples[0]
        spaced = samples[:: -(-len(samples) // _SAMPLES_TO_STANDARDIZE_ON)]
        self.standardize_line = _Standardize(np.concatenate([cues.line for cues in spaced]))
        self.standardize_output = _Standardize(np.concatenate([cues.output for cues in samples]))
        common, vocabulary = _common_terms(samples, groups), torch.zeros(HASHES, dtype=torch.int32)
        vocabulary[list(common)] = torch.arange(1, len(common) + 1, dtype=torch.int32)
        self.register_buffer("vocabulary", vocabulary)
        self.register_buffer("commonness", torch.tensor([0, *common.values()]).log1p() / 5)
        self.embedding = nn.Parameter(0.05 * torch.randn(len(common) + 1, members, _WORD_SIZE))

        def shared(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(nn.Linear(inputs, members * outputs), nn.Unflatten(1, (members, outputs)))

        def each(inputs: int, outputs: int) -> nn.ModuleList:
            return nn.ModuleList(_Linear(members, inputs, outputs) for _ in range(config.rounds))

        self.word_entry = shared(first.word.shape[1] + first.word_reply.shape[1] + 1, _WORD_SIZE)
        self.word_exit = _Linear(members, _WORD_SIZE, _WORD_SIZE)
        self.line_entry = shared(first.line.shape[1] + first.line_reply.shape[1], size)
        self.words_entry = _Linear(members, 3 * _WORD_SIZE, size)
        self.output_entry = _Linear(members, first.output.shape[1] + first.output_words.shape[1] * _WORD_SIZE, size)
        self.mix = _Linear(members, size, size)
        self.narrow = each(size, config.projection)
        self.gather = each(size + first.line_spans.shape[1] * config.projection, size)
        self.condition, self.update = each(size, size), each(size, size)
        self.last, self.exit = _Linear(members, size, size), _Linear(members, size, 2)
        # Few lines are ever quoted. Where no sample says which, that chance stays this low.
        with torch.no_grad():
            self.exit.weight[..., 1], self.exit.bias[..., 1] = 0, _RARE_LOGIT

    def forward(self, inputs: Inputs) -> Tensor:
        """Compute logits [members, lines, 2]."""
        owners, outputs, dropout = inputs["owners"], inputs["output"], self.config.dropout

        def drop_channels(values: Tensor) -> Tensor:
            """Drop the same channels in a whole output, whose lines are too alike for less to have an effect."""
            if not self.training:
                return values
            return values * self._drop(values.new_ones(len(outputs), *values.shape[1:]), dropout).index_select(
                0, owners
            )

        facts = self.standardize_output(outputs)[:, None].expand(-1, self.config.folds, -1)
        said = self._embed(inputs["output_words"], 2 * dropout).sum(2).transpose(1, 2).flatten(2) / 4
        whole = gelu(self.output_entry(self._drop(torch.cat([facts, said], dim=2), 1.5 * dropout)))
        cues = drop_channels(torch.cat([self.standardize_line(inputs["line"]), inputs["line_reply"]], dim=1))
        state = self.line_entry(cues) + self.words_entry(self._words(inputs)) + whole.index_select(0, owners)
        state = self.mix(gelu(state))
        for narrow, gather, condition, update in zip(
            self.narrow, self.gather, self.condition, self.update, strict=True
        ):
            normed = layer_norm(state, state.shape[2:])
            around = gather(torch.cat([normed, *_span_means(narrow(normed), inputs["line_spans"])], dim=2))
            state = state + update(drop_channels(gelu(around + condition(whole).index_select(0, owners))))
        logits: Tensor = self.exit(gelu(self.last(layer_norm(state, state.shape[2:]))))
        return logits.transpose(0, 1)

    def _words(self, inputs: Inputs) -> Tensor:
        """Describe each word once, and pool those of each line."""
        hashes, slots, dropout = inputs["word_hashes"], inputs["line_words"], self.config.dropout
        commonness = _rows(self.commonness, _rows(self.vocabulary, hashes))[:, None]
        words = self.word_entry(torch.cat([inputs["word"], inputs["word_reply"], commonness], dim=1))
        words = relu(self.word_exit(relu(words + self._embed(hashes, dropout))))
        total = _rows(torch.cat([torch.zeros_like(words[:1]), words[1:]]), slots).sum(1)
        count = (slots > 0).sum(1).clamp(min=1)[:, None, None]
        return torch.cat([total.log1p(), total / count, self._embed(inputs["line_forms"], dropout).sum(1)], dim=2)

    def _embed(self, hashes: Tensor, dropout: float) -> Tensor:
        """In training, some terms are taken for unknown ones."""
        ids = _rows(self.vocabulary, hashes)
        return _rows(
            self.embedding, ids * (torch.rand(ids.shape, device=ids.device) > dropout) if self.training else ids
        )

    def _drop(self, values: Tensor, share: float) -> Tensor:
        return nn.functional.dropout(values, min(share, 0.9), self.training)

    def losses(self, batch: CueBatch, loss: Loss) -> Tensor:
        """Some samples show their reply, so that one head serves both before and after it."""
        shown = torch.rand(len(batch.lengths), device=batch.lengths.device) < _SHARE_WITH_REPLY
        needed, quoted = self(_with_replies(batch.inputs, shown)).unbind(2)
        members, owners = len(needed), batch.inputs["owners"]
        labelled = loss(needed.flatten(), batch.targets[0].repeat(members), batch.lengths.repeat(members))
        per_line = binary_cross_entropy_with_logits(quoted, batch.targets[1].expand_as(quoted), reduction="none")
        later = per_line.new_zeros(members, len(shown)).index_add(1, owners, per_line) / batch.lengths
        trust = torch.where(batch.known[0], 1, _HINDSIGHT_WEIGHT)
        losses = labelled.view(members, -1) * trust + _QUOTE_WEIGHT * later * batch.known[1]
        learns = ~self._held_out(batch) if members > 1 else torch.ones_like(shown)[None]
        # Measures pool all lines, so a long output should count for more than a short one.
        return (losses * learns).sum(0) * (batch.lengths / _USUAL_LINES) ** 0.75

    def predict(self, batch: CueBatch, line_count: int, loss: Loss) -> tuple[Tensor, Tensor]:
        """Return line scores, in a row without the agent's replies and a row with them, and the losses."""
        both, ends = [self._unseen_logits(batch, shown) for shown in (False, True)], batch.lengths.cumsum(0).tolist()
        scores = [
            [
                scores_from(*one, self.config)
                for one in zip(np.split(row, ends[:-1]), np.split(batch.chars, ends[:-1]), strict=True)
            ]
            for row in (logits.cpu().numpy() for logits in both)
        ]
        return torch.tensor(np.array(list(map(np.concatenate, scores)))), loss(
            both[0][:, 0], batch.targets[0], batch.lengths
        )

    def _unseen_logits(self, batch: CueBatch, with_replies: bool) -> Tensor:
        """Average, for each sample, the members that did not learn from it."""
        chosen = self._held_out(batch) | (batch.folds == NO_FOLD)
        logits: Tensor = self(_with_replies(batch.inputs, torch.full_like(chosen[0], with_replies)))
        return (logits * (chosen / chosen.sum(0))[:, batch.inputs["owners"], None]).sum(0)

    def _held_out(self, batch: CueBatch) -> Tensor:
        return batch.folds == torch.arange(self.config.folds, device=batch.folds.device)[:, None]

    @torch.no_grad()
    def saved_weights(self, validation: Iterable[CueBatch]) -> dict[str, np.ndarray]:
        """Export the graph, and fit the correction of its logits on samples that it did not learn from."""
        found = [
            (self._unseen_logits(batch, False).T, batch.targets, batch.known[:, batch.inputs["owners"]])
            for batch in validation
        ]
        logits, targets, known = (torch.cat(parts, dim=1).cpu().numpy() for parts in zip(*found, strict=True))
        fits = [
            _logistic_fit(row[mask], target[mask]) for row, target, mask in zip(logits, targets, known, strict=True)
        ]
        return {"graph": np.frombuffer(self.cpu()._to_onnx(), np.uint8), "correction": np.array(fits, np.float32).T}

    def _to_onnx(self) -> bytes:
        example = {name: torch.from_numpy(array) for name, array in graph_inputs(_example_cues()).items()}
        lines, words = torch.export.Dim("lines"), torch.export.Dim("words")
        rows = {"line": {0: lines}, "owners": {0: lines}, "word": {0: words}, "output": None}
        shapes = {name: rows[name.partition("_")[0]] for name in example}
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                self,
                kwargs={"inputs": example},
                input_names=list(example),
                dynamic_shapes={"inputs": shapes},
                opset_version=_ONNX_OPSET,
                verbose=False,
            )
        assert program
        model = program.model_proto
        model.ir_version = _ONNX_IR_VERSION
        for node in model.graph.node:
            del node.metadata_props[:]  # stack traces, with the paths of the machine that trained it
        return bytes(model.SerializeToString())


class _Linear(MemberLinear):
    def forward(self, values: Tensor) -> Tensor:
        return super().forward(values.transpose(0, 1)).transpose(0, 1)


def _rows(table: Tensor, ids: Tensor) -> Tensor:
    """Do `table[ids]` in the way whose gradient is fastest on a CPU."""
    return table.index_select(0, ids.flatten()).unflatten(0, ids.shape)


def _span_means(values: Tensor, spans: Tensor) -> tuple[Tensor, ...]:
    totals = torch.cat([torch.zeros_like(values[:1]), values.cumsum(0)])
    starts, ends = spans.unbind(2)
    means = (_rows(totals, ends) - _rows(totals, starts)) / (ends - starts).clamp(min=1)[..., None, None]
    return means.unbind(1)


def _with_replies(inputs: Inputs, shown: Tensor) -> Inputs:
    """Zero the reply's cues in the samples that do not show it."""
    lines = shown[inputs["owners"], None]
    words = lines.new_zeros(len(inputs["word"]))
    words[inputs["line_words"] * lines] = True
    return inputs | {"line_reply": inputs["line_reply"] * lines, "word_reply": inputs["word_reply"] * words[:, None]}


def _common_terms(samples: Sequence[Cues], groups: Sequence[str]) -> dict[int, int]:
    """Count the samples that have each hash, for the hashes that are common."""
    in_samples, of_group = Counter[int](), defaultdict[str, set[int]](set)
    for cues, group in zip(samples, groups, strict=True):
        hashes = set(np.concatenate([cues.word_hashes, cues.line_forms, cues.output_words], axis=None).tolist()) - {0}
        in_samples.update(hashes)
        of_group[group] |= hashes
    in_groups = Counter(term for hashes in of_group.values() for term in hashes)
    fewest = min(_FEWEST_GROUPS, len(of_group))
    return {term: n for term, n in sorted(in_samples.items()) if n >= _FEWEST_SAMPLES and in_groups[term] >= fewest}


def _logistic_fit(logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Find the slope and shift that make the logits' chances true on average. With few lines they stay near 1 and 0."""
    inputs, prior, firmness = np.stack([logits, np.ones_like(logits)], axis=1).astype(float), np.array([1.0, 0.0]), 10
    fit = prior.copy()
    for _ in range(25):  # Newton's method, in steps of bounded size
        chances = 1 / (1 + np.exp(-inputs @ fit))
        slope = inputs.T @ (chances - targets) + firmness * (fit - prior)
        curvature = (inputs.T * (chances * (1 - chances))) @ inputs + firmness * np.eye(2)
        step = np.linalg.solve(curvature, slope)
        fit -= step / max(1, 2 * np.abs(step).max())
    return fit


def _example_cues() -> Cues:
    return cues_of(Step((), "", Call("bash", {}), "one two\nthree four\nfive six\n"))
