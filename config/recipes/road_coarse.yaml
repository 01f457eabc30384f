# A stage of the bundled models, with --fine-tune after road_finish. It teaches the coarse pass.
architecture:
  coarse_pass: true
batch_size: 6
crop_height: 384
crop_width: 640
pasted: 0
close_ups: 0.2
drop_path: 0
learning_rate: 0.0005
backbone_rate: 0.7
steps: 1100
seed: 3
