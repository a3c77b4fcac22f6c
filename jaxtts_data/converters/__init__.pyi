from jaxtts_data.commands.demonstration import demo as demo
from jaxtts_data.commands.exporting import export as export
from jaxtts_data.commands.inspection import inspect as inspect
from jaxtts_data.commands.previewing.page import preview as preview
from jaxtts_data.commands.segmenting import segment as segment
from jaxtts_data.commands.synthetic import synthesize as synthesize
from jaxtts_data.commands.upgrading import upgrade as upgrade
from jaxtts_data.commands.verification import verify as verify

from .attaching import attach as attach
from .conversion import convert as convert
from .estimating import dry_run as dry_run
from .map_style import from_dataset as from_dataset
from .summary import Summary as Summary
from .utterance import RejectedError as RejectedError
from .utterance import Rejection as Rejection
from .utterance import Utterance as Utterance
from .writing import write as write
