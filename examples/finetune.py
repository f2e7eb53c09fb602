"""Fine-tune SmolLM2 from Python to answer in one form, log the run for TensorBoard, and ask the result.

pip install '.[hf,examples]'; python examples/finetune.py [MODEL]; tensorboard --logdir FOLDER
Without a GPU it takes several minutes.
"""

import sys
import tempfile
from pathlib import Path

from tensorboardX import SummaryWriter

import opwright as ow

name = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
folder = Path(tempfile.mkdtemp(prefix="opwright-"))
records = [{"instruction": f"Double {n}.", "output": f"Twice {n} makes {2 * n}!"} for n in range(12)]

with SummaryWriter(str(folder / "logs")) as writer:

    def log(metrics):
        for key in metrics.keys() - {"step"}:
            writer.add_scalar(key, metrics[key], metrics["step"])

    model, history = ow.finetune(
        name,
        records[2:],
        eval_data=records[:2],
        callback=log,
        lora=8,
        lr=1e-3,
        epochs=1,
        batch_size=2,
        out=folder / "run",
    )

tokenizer = ow.models.load_tokenizer(folder / "run")
prompt = tokenizer.chat_prompt([{"role": "user", "content": "Double 21."}])
tokens = model.generate(ow.tensor([prompt]), 12, stop_tokens=tokenizer.chat_stops)
print(tokenizer.decode(tokens[0, len(prompt) :].tolist()))
print(f"The held-out loss ended at {history[-1]['held_out_loss']:.2f}")
print(f"See the run with: tensorboard --logdir {folder}")
