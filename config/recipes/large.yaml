# The bundled large model's: every channel, on twice the pixels.
architecture:
  lifts_shadows: true
  magnification: 1.4
backbone_rate: 0.3
batch_size: 6
crop_height: 320
crop_width: 512
steps: 7000
