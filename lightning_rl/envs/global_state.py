"""Separate an environment instance from the process-wide state of the agent and of other instances.

torch is used only if it is already imported, so that worker processes need not import it.
"""

import contextlib
import ctypes
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

CONSTRUCTOR_SEED = 0  # a constant, so that all instances of a randomly generated model are equal
_TwisterMemory = ctypes.c_char * (625 * 4)  # the state of a Mersenne Twister: 624 words and a position


def _find_twister_memory(generator: random.Random) -> Any:
    """Return a view of the state of `generator`, or None if the interpreter does not store it as CPython 3.11 does.

    `getstate` and `setstate` convert 625 Python integers, which takes longer than a step of a simple environment.
    """
    if sys.implementation.name != "cpython":
        return None
    memory = _TwisterMemory.from_address(id(generator) + object.__basicsize__)
    *words, position = generator.getstate()[1]
    return memory if memory.raw == np.array([position, *words], np.uint32).tobytes() else None


_PYTHON_GENERATOR: Any = vars(random)["_inst"]
_PYTHON_GENERATOR_MEMORY = _find_twister_memory(_PYTHON_GENERATOR)


class GlobalRandomState:
    """A saved state of the global generators of Python, NumPy and torch. Call `seed` or `save` first."""

    def __init__(self) -> None:
        self._seed = 0
        self._python_state: Any = None
        self._torch_states: list[Any] = []  # in the order of `_list_torch_generators`
        self._bit_generator: Any = None
        self._bit_generator_memory: Any = None
        self._state_with_cached_gaussian: Any = None

    def seed(self, seed: int) -> None:
        """Seed the global generators with `seed`. NumPy gets a bit generator that belongs to this object."""
        self._seed, self._torch_states = seed, []
        if self._bit_generator is None:
            self._set_bit_generator(np.random.MT19937(0))
        set_bit_generator(self._bit_generator)
        np.random.seed(seed)
        random.seed(seed)
        self._restore_torch()

    def save(self) -> None:
        """Record the current state of the global generators. A `seed` or `restore` must precede the next draw."""
        if _PYTHON_GENERATOR_MEMORY is None:
            self._python_state = random.getstate()
        else:
            self._python_state = _PYTHON_GENERATOR_MEMORY.raw, _PYTHON_GENERATOR.gauss_next
        self._torch_states = [generator.get_state() for generator in _list_torch_generators()]
        # Swapping NumPy's bit generator is 300 times faster than copying its state, but it drops the second value of
        # a Gaussian pair.
        if (bit_generator := get_bit_generator()) is not self._bit_generator:
            self._set_bit_generator(bit_generator)
        self._state_with_cached_gaussian = _pop_state_with_cached_gaussian(self._bit_generator_memory)

    def restore(self) -> None:
        """Set the global generators to the state that `save` recorded."""
        if _PYTHON_GENERATOR_MEMORY is None:
            random.setstate(self._python_state)
        else:
            _PYTHON_GENERATOR_MEMORY.raw, _PYTHON_GENERATOR.gauss_next = self._python_state
        self._restore_torch()
        set_bit_generator(self._bit_generator)
        if self._state_with_cached_gaussian:
            np.random.set_state(self._state_with_cached_gaussian)

    def _set_bit_generator(self, bit_generator: Any) -> None:
        self._bit_generator, self._bit_generator_memory = bit_generator, None
        if isinstance(bit_generator, np.random.MT19937):
            self._bit_generator_memory = _TwisterMemory.from_address(bit_generator.ctypes.state_address)

    def _restore_torch(self) -> None:
        for index, generator in enumerate(_list_torch_generators()):
            if index < len(self._torch_states):
                generator.set_state(self._torch_states[index])
            else:  # torch was imported, or CUDA was initialized, after the last `save`
                generator.manual_seed(self._seed)


@contextlib.contextmanager
def use_seeded_generators(seed: int) -> Iterator[None]:
    """Seed the global generators with `seed`, and restore their previous state on exit."""
    previous_state = GlobalRandomState()
    previous_state.save()
    try:
        GlobalRandomState().seed(seed)
        yield
    finally:
        previous_state.restore()


@contextlib.contextmanager
def suspend_agent_state(random_state: GlobalRandomState) -> Iterator[None]:
    """Enable gradients and disable autocast. On exit, restore them and the generators, which `random_state` holds."""
    random_state.save()
    torch: Any = sys.modules.get("torch")
    autocast_devices = list(filter(torch.is_autocast_enabled, ("cpu", "cuda"))) if torch else []
    try:
        for device_type in autocast_devices:
            torch.set_autocast_enabled(device_type, False)
        with torch.inference_mode(False) if torch else contextlib.nullcontext():  # which also enables gradients
            yield
    finally:
        for device_type in autocast_devices:
            torch.set_autocast_enabled(device_type, True)
        random_state.restore()


def _list_torch_generators() -> list[Any]:
    torch = sys.modules.get("torch")
    return [torch.default_generator, *torch.cuda.default_generators] if torch else []


def _pop_state_with_cached_gaussian(bit_generator_memory: Any) -> Any:
    """Return NumPy's global state if it has a cached Gaussian value, else None. That value may be consumed."""
    if bit_generator_memory is None:
        state: Any = np.random.get_state(legacy=False)
        return state if state["has_gauss"] else None
    # `get_state` is slow. A draw that leaves the bit generator unchanged has returned the cached value.
    previous_bytes, value = bit_generator_memory.raw, np.random.standard_normal()
    if bit_generator_memory.raw != previous_bytes:
        bit_generator_memory.raw = previous_bytes
        set_bit_generator(get_bit_generator())  # drops the value that this draw has cached
        return None
    return {**np.random.get_state(legacy=False), "has_gauss": 1, "gauss": value}
