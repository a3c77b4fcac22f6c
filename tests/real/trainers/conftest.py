import os

os.environ["TRAINER_TELEMETRY"] = "0"
os.environ["MPLBACKEND"] = "Agg"
