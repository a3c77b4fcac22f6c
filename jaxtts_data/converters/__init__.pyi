from jaxtts_data.commands.attach import attach as attach
from jaxtts_data.commands.convert import convert as convert
from jaxtts_data.commands.convert import dry_run as dry_run
from jaxtts_data.commands.demo import demo as demo
from jaxtts_data.commands.export import export as export
from jaxtts_data.commands.inspect import inspect as inspect
from jaxtts_data.commands.preview.page import preview as preview
from jaxtts_data.commands.segment import segment as segment
from jaxtts_data.commands.synthesize import synthesize as synthesize
from jaxtts_data.commands.upgrade import upgrade as upgrade
from jaxtts_data.commands.verify import verify as verify
from jaxtts_data.commands.write import write as write
from jaxtts_data.converters.datasets import from_dataset as from_dataset

from .pipeline.summary import Summary as Summary
from .utterance import RejectedError as RejectedError
from .utterance import Rejection as Rejection
from .utterance import Utterance as Utterance
