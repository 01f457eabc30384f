# The bundled models' fourth stage, with --fine-tune after road. Mosaics are as tall as a 16:9 input.
batch_size: 4
crop_height: 512
crop_width: 896
pasted: 0
close_ups: 0.12
drop_path: 0
learning_rate: 0.0008
backbone_rate: 0.7
steps: 3300
seed: 1
