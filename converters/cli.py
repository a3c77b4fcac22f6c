"""Where the `jaxtts-data` script of an editable install of version 0.1 looks for `main`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach("jaxtts_data", submod_attrs={"cli": ["main"]})
