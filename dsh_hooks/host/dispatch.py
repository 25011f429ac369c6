"""Runs a hook's hookimpls. Every hook call comes here from pluggy.

It takes the place of pluggy's own loop for three things that the loop cannot do: a wrapper must
stay open while a `Defer` is awaited, a waterfall passes each answer on as the next argument, and
one plugin's fault must not end the call for the others.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from functools import Placeholder, partial
from operator import itemgetter
from typing import Any

from attrs import evolve, frozen
from pluggy import HookImpl

from dsh_hooks.hookspecs import ANSWER_TYPES, WATERFALLS
from dsh_hooks.host.context import PluginContext
from dsh_hooks.host.guard import FAULTS
from dsh_hooks.model.decisions import Defer, Rest

type Arguments = Mapping[str, Any]
type OpenWrapper = Generator[None, Any, Any]


@frozen
class Asked:
    """One hookimpl was asked, and gave this answer."""

    hook: str
    plugin: str
    answer: object


type Tracer = Callable[[Asked], object]


def _caller(impl: HookImpl, context: PluginContext[Any]) -> Callable[[Arguments], Any]:
    """A function that calls the hookimpl with the arguments that it names."""
    function, names, optional = impl.function, impl.argnames, impl.kwargnames

    def call(arguments: Arguments) -> Any:
        offered = {**arguments, "context": context}
        given = {name: offered[name] for name in optional if name in offered}
        return function(*map(offered.__getitem__, names), **given)

    if optional:
        return call
    if "context" in names:
        at = names.index("context")
        function = partial(function, *[Placeholder] * at, context)
        names = names[:at] + names[at + 1 :]
    # The usual cases are spelled out, since Python is slow at a call with `*`.
    match names:
        case [one]:
            return lambda arguments: function(arguments[one])
        case [one, two]:
            return lambda arguments: function(arguments[one], arguments[two])
        case [one, two, three]:
            return lambda arguments: function(arguments[one], arguments[two], arguments[three])
        case [_, *_]:
            pick = itemgetter(*names)
            return lambda arguments: function(*pick(arguments))
    return call


class GuardedImpl:
    """One hookimpl. A fault in it is reported, and counts as no answer."""

    def __init__(
        self, hook: str, impl: HookImpl, context: PluginContext[Any], trace: Tracer | None
    ) -> None:
        self.plugin = impl.plugin_name
        self.is_wrapper = impl.wrapper
        self._hook = hook
        self._call = _caller(impl, context)
        self._guard = context.guard
        self._allowed = ANSWER_TYPES.get(hook)
        self._trace = trace

    def ask(self, arguments: Arguments) -> Any:
        # `Guard.call` written out, since every request passes through here a dozen times.
        try:
            answer = self._call(arguments)
            return None if answer is None and self._trace is None else self._accept(answer)
        except FAULTS as error:
            return self._guard.report(self._hook, error)

    async def resolve(self, deferred: Defer[Any], rest: Rest[Any]) -> Any:
        """The answer that this hookimpl's `Defer` comes to, or else that of `rest`."""

        async def work() -> Any:
            answer = await deferred.work(rest)
            if isinstance(answer, Defer):
                raise TypeError("deferred work must give a final answer or None, not a Defer")
            return self._accept(answer)

        return await self._guard.finish(self._hook, work) or await rest()

    def open(self, arguments: Arguments) -> OpenWrapper | None:
        """Run a wrapper up to its `yield`."""
        opened: OpenWrapper | None = self._guard.call(self._hook, self._open, arguments)
        return opened

    def close(self, wrapper: OpenWrapper | None, inner: Any, *, of_all: bool = False) -> Any:
        """Run the rest of a wrapper. If it fails or returns nothing, the inner answer stands."""
        outer = wrapper and self._guard.call(self._hook, self._close, wrapper, inner, of_all)
        return inner if outer is None else outer

    def _open(self, arguments: Arguments) -> OpenWrapper:
        wrapper: OpenWrapper = self._call(arguments)
        next(wrapper)
        return wrapper

    def _close(self, wrapper: OpenWrapper, inner: Any, of_all: bool) -> Any:
        try:
            wrapper.send(list(inner) if of_all else inner)
        except StopIteration as end:
            outer = end.value
        else:
            raise TypeError("a wrapper must yield exactly once")
        if not of_all or outer is None:
            return self._accept(outer)
        answers = outer if isinstance(outer, list) else [outer]
        return [self._accept(answer) for answer in answers if answer is not None]

    def _accept(self, answer: Any) -> Any:
        if answer is not None and self._allowed is not None:
            if not isinstance(answer, self._allowed):
                names = ", ".join(kind.__name__ for kind in self._allowed)
                raise TypeError(f"it returned {type(answer).__name__}; return {names} or None")
            if getattr(answer, "by", None) == "":
                answer = evolve(answer, by=self.plugin)  # type: ignore[misc]
        if self._trace is not None:
            self._trace(Asked(self._hook, self.plugin, answer))
        return answer


class Chain:
    """A hook's hookimpls, in the order in which they are asked."""

    def __init__(self, hook: str, impls: Sequence[GuardedImpl], firstresult: bool) -> None:
        self.impls = impls
        self._wrappers = [impl for impl in impls if impl.is_wrapper]
        self._plain = [impl for impl in impls if not impl.is_wrapper]
        self._firstresult = firstresult
        self._passed_on = WATERFALLS.get(hook)
        self._ask = self._ask_in_turn if firstresult else self._ask_everyone
        self.call: Callable[[Arguments], Any] = self._wrapped if self._wrappers else self._ask
        """Gives the hook's result or, where a `Defer` is allowed, a coroutine that gives it."""
        if Defer in ANSWER_TYPES.get(hook, ()):
            self.call = self._decide if self._wrappers else partial(self._decide_from, 0)

    def _wrapped(self, arguments: Arguments) -> Any:
        opened = [(impl, impl.open(arguments)) for impl in self._wrappers]
        result = self._ask(arguments)
        for impl, wrapper in reversed(opened):
            result = impl.close(wrapper, result, of_all=not self._firstresult)
        return result

    def _ask_everyone(self, arguments: Arguments) -> list[Any]:
        answers = []
        for impl in self._plain:
            if (answer := impl.ask(arguments)) is not None:
                answers.append(answer)
        return answers

    def _ask_in_turn(self, arguments: Arguments) -> Any:
        for impl in self._plain:
            if (answer := impl.ask(arguments)) is not None:
                if self._passed_on is None:
                    return answer
                arguments = {**arguments, self._passed_on: answer}
        return self._passed_on and arguments[self._passed_on]

    async def _decide(self, arguments: Arguments) -> Any:
        opened = [(impl, impl.open(arguments)) for impl in self._wrappers]
        decision = await self._decide_from(0, arguments)
        for impl, wrapper in reversed(opened):
            outer = impl.close(wrapper, decision)
            if isinstance(outer, Defer):
                outer = await impl.resolve(outer, self._rest(0, arguments, known=[decision]))
            decision = outer
        return decision

    async def _decide_from(self, start: int, arguments: Arguments) -> Any:
        """If nobody answers, the caller's `otherwise` does, so that wrappers see that too."""
        for position in range(start, len(self._plain)):
            impl = self._plain[position]
            if (answer := impl.ask(arguments)) is None:
                continue
            if isinstance(answer, Defer):
                return await impl.resolve(answer, self._rest(position + 1, arguments, known=[]))
            return answer
        return await arguments["otherwise"]() if "otherwise" in arguments else None

    def _rest(self, start: int, arguments: Arguments, known: list[Any]) -> Rest[Any]:
        async def ask_once() -> Any:
            if not known:
                known.append(await self._decide_from(start, arguments))
            return known[0]

        return ask_once
