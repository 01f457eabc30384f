# The bundled large model's second stage, with --fine-tune from road's model: every channel, on more
# pixels.
architecture:
  magnification: 1.35
frozen: []
batch_size: 32
crop_height: 576
crop_width: 1024
pasted: 0
drop_path: 0.05
learning_rate: 0.0012
steps: 4000
seed: 2
