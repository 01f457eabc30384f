# The bundled large model's second stage, with --fine-tune from road's model: every channel, on more
# pixels.
architecture:
  magnification: 1.35
frozen: []
batch_size: 48
crop_height: 480
crop_width: 864
pasted: 0
drop_path: 0.05
learning_rate: 0.0012
steps: 4000
seed: 2
