"""The training job behind `opwright train`."""
