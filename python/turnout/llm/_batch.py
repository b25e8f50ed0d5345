"""Continuous batching: requests join and leave between the steps of one session."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

import turnout as tn
from turnout.llm._cache import PAGE, CacheLayout, FreePages, pages_for
from turnout.llm._network import CHUNK
from turnout.llm._sampling import Sampling, sample

# Under `deterministic`, every step of decoding has this many rows. A kernel's order of summing may
# depend on its sizes, but not on what the other rows hold.
STEADY_ROWS = 8

NOT_FINITE = "the model's logits are not finite; if an f16 cache overflows, choose bf16 or f32"


class CacheFullError(tn.Error):
    """A request needs more tokens than the context has left. The other requests go on."""

    code = "out_of_memory"
    texts: list[str]
    """From `generate`: what each of its prompts got, whole or up to the error."""


@dataclass(eq=False)
class Request:
    tokens: list[int]  # the prompt, and then what follows it
    max_tokens: int | None
    sampling: Sampling = field(default_factory=Sampling)
    # Gets each new token, and says why the request ends with it, if it does.
    receive: Callable[[int], str | None] = lambda token: None
    logits: list[np.ndarray] | None = None  # if a list, it gets those of every position
    finish_reason: str | None = None
    error: BaseException | None = None
    cached: int = 0
    made: int = 0
    pages: list[int] = field(default_factory=list)


class _Step(NamedTuple):
    """A run that has been queued."""

    requests: Sequence[Request]
    length: int  # the tokens that it reads of each
    rows: int
    drawn: tn.Tensor  # a token for each row, or -1 where its logits are not finite


class Batch:
    """Has no thread of its own: whoever waits for a token advances all the requests."""

    def __init__(
        self, model: tn.Model, layout: CacheLayout, longest: int, size: int, deterministic: bool
    ) -> None:
        self.model, self.layout, self.size, self.deterministic = model, layout, size, deterministic
        self.longest = min(longest, layout.tokens)
        self.device = model.device.split("+")[-1]
        self.session = model.session()
        self.free = FreePages(layout.pages)
        self.waiting: deque[Request] = deque()
        self.running: list[Request] = []
        self.ahead: _Step | None = None
        self.turns = threading.Condition()
        self.is_stepping = False

    def advance(self, until: Callable[[], object]) -> None:
        while True:
            with self.turns:
                self.turns.wait_for(lambda: not self.is_stepping or until())
                if until():
                    return
                self.is_stepping = True
            try:
                self.step()
            finally:
                with self.turns:
                    self.is_stepping = False
                    self.turns.notify_all()

    def step(self) -> None:
        """Reads a chunk of each prompt that fits into one, or makes a token for each sequence."""
        try:
            self._step()
        except tn.Error as error:
            # A run that fails may leave the cache half written, for every sequence in it.
            for request in self.running:
                request.pages = []
                if not request.finish_reason:
                    self._fail(request, error)
            self.session, self.free = self.model.session(), FreePages(self.layout.pages)

    def _step(self) -> None:
        ahead, self.ahead = self.ahead, None
        if ahead and not all(request.finish_reason for request in ahead.requests):
            return self._finish(ahead)
        self._admit()
        budget = CHUNK
        chunks: dict[tuple[int, int], list[Request]] = {}  # those of one length share a run
        for request in self.running:
            count = min(len(request.tokens) - request.cached, CHUNK)
            if request.made == 0 and count <= budget and not request.finish_reason:
                is_alone = self.deterministic or request.logits is not None
                chunks.setdefault((count, id(request) * is_alone), []).append(request)
                budget -= count
        for (count, _), requests in chunks.items():
            self._finish(self._start(requests, count, len(requests)))
        decoding = [each for each in self.running if each.made and self._make_room(each)]
        rows = min(STEADY_ROWS, self.size) if self.deterministic else max(len(decoding), 1)
        for first in range(0, len(decoding), rows):
            self._finish(self._start(decoding[first : first + rows], 1, rows))

    def _admit(self) -> None:
        for request in self.running:
            if request.finish_reason:
                self._release(request)
        self.running = [request for request in self.running if not request.finish_reason]
        while self.waiting:
            request = self.waiting[0]
            if len(request.tokens) > self.longest:
                self._refuse(request, f"the prompt has {len(request.tokens)} tokens")
            if not request.finish_reason:
                # With a limit, it gets at once all that it may need. The last token is not stored.
                tokens = len(request.tokens) + (request.max_tokens or 1) - 1
                pages = pages_for(min(tokens, self.longest))
                if pages > len(self.free) or len(self.running) == self.size:
                    return
                # What an earlier request has left has the bits of that one's steps.
                if not self.deterministic and request.logits is None:
                    request.pages = self.free.take_start_of(request.tokens[:-1])
                    request.cached = len(request.pages) * PAGE
                request.pages += [self.free.take() for _ in range(pages - len(request.pages))]
                self.running.append(request)
            self.waiting.popleft()

    def _make_room(self, request: Request) -> bool:
        if not request.finish_reason and len(request.tokens) > self.longest:
            self._refuse(request, f"the request has reached {len(request.tokens)} tokens")
        if not request.finish_reason and pages_for(len(request.tokens)) > len(request.pages):
            if self.free:
                request.pages.append(self.free.take())
            else:
                self._refuse(request, f"others hold all but its {request.cached} tokens")
        return not request.finish_reason

    def _release(self, request: Request) -> None:
        pages, request.pages = request.pages, []
        is_sound = pages and not isinstance(request.error, FloatingPointError)
        self.free.give_back(pages, request.tokens[: request.cached] if is_sound else [])

    def _refuse(self, request: Request, reason: str) -> None:
        limit = f"the context is {self.layout.tokens}"
        if self.longest < self.layout.tokens:
            limit += f", of which the model takes {self.longest} in one sequence"
        self._fail(request, CacheFullError(f"the cache is full: {reason}, and {limit}"))

    def _fail(self, request: Request, error: BaseException) -> None:
        request.error, request.finish_reason = error, "error"
        self._release(request)

    def _may_run_ahead(self, step: _Step) -> bool:
        """Whether the next step is the same requests' again, unless a token ends one of them."""
        if self.device == "cpu" or self.waiting or len(step.requests) != len(self.running):
            return False
        return all(
            request.made > 0
            and not request.finish_reason
            and request.made + 1 != request.max_tokens
            and len(request.tokens) < min(self.longest, len(request.pages) * PAGE)
            for request in step.requests
        )

    def _finish(self, step: _Step) -> None:
        """A GPU first gets the next step, so that it works while the host deals with this one."""
        requests, count, rows, drawn = step
        ahead = self._start(requests, 1, rows, drawn) if self._may_run_ahead(step) else None
        for request, token in zip(requests, drawn.numpy().tolist()[-rows:], strict=False):
            if request.finish_reason:
                continue
            if request.cached + count < len(request.tokens):
                request.cached += count
                continue
            if token < 0 and request.logits is None:
                self._fail(request, FloatingPointError(NOT_FINITE))
                continue
            # In this order, a request goes on rightly after a KeyboardInterrupt.
            request.tokens.append(token)
            request.cached += count
            request.made += 1
            if reason := request.receive(token) or (
                request.made == request.max_tokens and "length"
            ):
                request.finish_reason = reason
                self._release(request)
        self.ahead = ahead

    def _start(
        self, requests: Sequence[Request], count: int, rows: int, drawn: tn.Tensor | None = None
    ) -> _Step:
        """Reads the next tokens of each request, or else the one that is being `drawn` for it."""
        starts = np.zeros(rows, np.int64)
        starts[: len(requests)] = [request.cached + (drawn is not None) for request in requests]
        # Few widths occur, so that a step mostly replays the commands of the one before.
        needed = pages_for(int(starts.max()) + count)
        width = pages_for(self.longest)
        if not self.deterministic:
            width = min(width, max(1 << (needed - 1).bit_length(), 8))
        known, pages = np.zeros((rows, count), np.int64), np.full((rows, width), self.layout.pages)
        for row, request in enumerate(requests):
            known[row] = request.tokens[request.cached : request.cached + count]
            pages[row, : len(request.pages)] = request.pages[:width]
        tokens = tn.asarray(known) if drawn is None else tn.reshape(drawn, (rows, 1))
        every = count > 1 and requests[0].logits is not None
        wanted = np.arange(count) if every else np.arange(1, rows + 1) * count - 1
        given = {"tokens": tokens, "starts": starts, "pages": pages, "wanted": wanted}
        outputs = self.session.run(given, device=self.device)
        for row, request in enumerate(requests):
            if request.logits is not None:
                request.logits.append(outputs["logits"].numpy()[slice(None) if every else [row]])
        drawn, settings = outputs["likeliest"], [request.sampling for request in requests]
        if not every and any(each.temperature for each in settings):
            settings += [Sampling()] * (rows - len(requests))
            sampled = sample(outputs["logits"], settings, (starts + count).tolist())
            drawn = tn.where(drawn < 0, -1, sampled)
            tn.eval(drawn, wait=False)
        return _Step(requests, count, rows, drawn)
