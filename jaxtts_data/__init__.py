"""A speech data loader for text-to-speech training on JAX.

`__init__.pyi` lists the names. Each is imported when it is first used, so that importing the
package, or converting a corpus, loads neither JAX nor Grain.
"""

import lazy_loader

__getattr__, _, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("converters", "torch")]


def __dir__() -> list[str]:
    # Tools such as help() get every name listed here, and torch may not be installed.
    return sorted({*__all__, "converters"})
