from .data_loader import Loader as Loader
from .data_loader import LoaderIterator as LoaderIterator
from .data_loader import loader as loader
from .lightning import lightning_loader as lightning_loader
from .packing_check import check_packing as check_packing
from .trainer import Trainer as Trainer
