"""From text to token ids, and masks on them."""

import copy
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from aioloader import arguments
from aioloader.sample import Array, Path, replace_at, value_at
from aioloader.transforms.base import Rng, Transform, plain_function
from aioloader.transforms.fields import TEXT, TOKENS
from aioloader.transforms.text import as_text

_IGNORED_LABEL = -100
_MASKED_SHARE, _REPLACED_SHARE = 0.8, 0.1


def as_tokens(ids: Any) -> Array:
    tokens = np.asarray(ids)
    if tokens.ndim != 1 or (tokens.size and tokens.dtype.kind not in "iu"):
        raise TypeError(f"tokens must be a list of integers, not {tokens.dtype} {tokens.shape}")
    return tokens.astype(np.int64, copy=False)


def _with_fields(sample: Any, path: Path, name: str, fields: Mapping[Hashable, Any]) -> Any:
    """Put `fields` beside the value at `path`. One that is in no dict is put in one, as `name`."""
    if path and isinstance(holder := value_at(sample, path[:-1]), Mapping):
        if taken := [field for field in fields if field in holder and field != path[-1]]:
            raise ValueError(f'there is a field "{taken[0]}" already: name another with into=')
        return replace_at(sample, path[:-1], {**holder, **fields})
    return replace_at(sample, path, {name: value_at(sample, path), **fields})


class Tokenize(Transform):
    """Add the text's ids as an int64 array, in the field `into`. `options` go to the tokenizer.

    `tokenizer` is Hugging Face's, tiktoken's, or any function from a text to ids. With
    `batched=True`, the function takes a list of texts, and gives a list of ids for each.
    """

    _kind, _batched = TEXT, True

    def __init__(
        self, tokenizer: Any, *, into: Hashable = "input_ids", batched: bool = False, **options: Any
    ) -> None:
        self.tokenizer, self.into = tokenizer, into
        self.batched, self.options = arguments.flag("batched", batched), options
        if _is_transformers(tokenizer):
            if options.get("padding") in (True, "longest") or options.get("return_tensors"):
                raise ValueError(
                    "Tokenize gives each text its own ids. For batches of them, pass "
                    "collate_fn=al.PadCollate() to the loader"
                )
            # Each call writes its options into the tokenizer, under any other thread's feet. In
            # a copy of our own, only this first call has anything to write.
            self._own = copy.deepcopy(tokenizer)
            self._encode(["a"])
        else:
            known = hasattr(tokenizer, "encode_batch")
            self._own = tokenizer if known else plain_function("tokenizer", tokenizer)

    def _repeats(self, trust_functions: bool) -> bool:
        known = _is_transformers(self._own) or hasattr(self._own, "encode_batch")
        model = getattr(getattr(self._own, "backend_tokenizer", self._own), "model", None)
        sampling = getattr(self._own, "sp_model_kwargs", None) or {}
        draws = getattr(model, "dropout", None) or sampling.get("enable_sampling")
        return (known or trust_functions) and not draws

    def _apply(self, sample: Any, rng: Rng) -> Any:
        return self._apply_all([sample])[0]

    def _apply_all(self, samples: Sequence[Any]) -> list[Any]:
        found = [(sample, self._find(sample)) for sample in samples]
        texts = [as_text(value_at(sample, path), self) for sample, path in found]
        encoded: Any = self._encode(texts) if texts else []
        added = [{self.into: as_tokens(_ids_in(ids))} for ids in _ids_in(encoded)]
        if len(added) != len(texts):
            raise ValueError(f"the tokenizer gave {len(added)} lists of ids for {len(texts)} texts")
        wants_mask = self.options.get("padding") or self.options.get("return_attention_mask")
        if wants_mask and self.into == "input_ids" and "attention_mask" in encoded:
            for fields, mask in zip(added, encoded["attention_mask"], strict=True):
                fields["attention_mask"] = as_tokens(mask)
        return [
            _with_fields(sample, path, "text", fields)
            for (sample, path), fields in zip(found, added, strict=True)
        ]

    def _encode(self, texts: list[str]) -> Any:
        tokenizer, options = self._own, self.options
        each: Callable[..., Any] = tokenizer
        if self.batched or _is_transformers(tokenizer):
            return tokenizer(texts, **options)
        if hasattr(tokenizer, "encode_ordinary"):
            # tiktoken's own batches start threads, and it takes "<|endoftext|>" for an error.
            each = tokenizer.encode if options else tokenizer.encode_ordinary
        elif hasattr(tokenizer, "encode_batch"):
            if not getattr(tokenizer, "padding", None):  # that would depend on the chunk
                return tokenizer.encode_batch(texts, **options)
            each = tokenizer.encode
        return [each(text, **options) for text in texts]


def _is_transformers(tokenizer: Any) -> bool:
    return callable(tokenizer) and hasattr(tokenizer, "batch_decode")


def _ids_in(encoded: Any) -> Any:
    return (
        encoded["input_ids"] if isinstance(encoded, Mapping) else getattr(encoded, "ids", encoded)
    )


class MaskTokens(Transform):
    """Choose each token with probability `p`, and keep it in the field `into`, which is else -100.

    With `vocab_size`, as in BERT, 80% of the chosen become `mask_id`, 10% a random token, and 10%
    stay. Without it, all become `mask_id`. `special_ids` and `pack`'s padding are never chosen.
    """

    _kind, _random = TOKENS, True

    def __init__(
        self,
        mask_id: int,
        vocab_size: int | None = None,
        p: float = 0.15,
        special_ids: Iterable[int] = (),
        into: Hashable = "labels",
    ) -> None:
        self.mask_id = arguments.integer("mask_id", mask_id, minimum=0)
        if vocab_size is not None:
            vocab_size = arguments.integer("vocab_size", vocab_size, minimum=1)
        self.vocab_size, self.p, self.into = vocab_size, arguments.fraction("p", p), into
        self.special_ids = tuple(arguments.integer("a special id", n) for n in special_ids)

    def _apply(self, sample: Any, rng: Any) -> Any:
        path = self._find(sample)
        tokens, holder = as_tokens(value_at(sample, path)), value_at(sample, path[:-1])
        beside = holder if isinstance(holder, Mapping) else {}
        choice, fate = rng.random((2, len(tokens)))
        chosen = (choice < self.p) & ~np.isin(tokens, self.special_ids)
        if "segment_ids" in beside and "position_ids" in beside:
            chosen &= np.asarray(beside["segment_ids"]) > 0
        if "attention_mask" in beside:
            chosen &= np.asarray(beside["attention_mask"]) > 0
        masked = np.where(chosen, self.mask_id, tokens)
        if self.vocab_size is not None:
            others = rng.integers(self.vocab_size, size=len(tokens))
            others = np.where(fate < _MASKED_SHARE + _REPLACED_SHARE, others, tokens)
            masked = np.where(chosen & (fate >= _MASKED_SHARE), others, masked)
        labels = {self.into: np.where(chosen, tokens, _IGNORED_LABEL)}
        return _with_fields(replace_at(sample, path, masked), path, "input_ids", labels)
