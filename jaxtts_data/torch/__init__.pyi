from .data_loader import Loader as Loader
from .data_loader import LoaderIterator as LoaderIterator
from .data_loader import loader as loader
