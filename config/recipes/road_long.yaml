# The bundled models' last stage, with --fine-tune after road_coarse.
batch_size: 6
crop_height: 384
crop_width: 640
pasted: 0.3
close_ups: 0.12
inverted: 0.04
drop_path: 0
learning_rate: 0.0012
backbone_rate: 0.7
steps: 8500
seed: 4
