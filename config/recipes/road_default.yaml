# The bundled default model's second stage, with --fine-tune from road's model. Its channels are cut
# where they cost OpenVINO the most time. Nothing is pasted, which sharpens boxes and variances.
architecture:
  magnification: 1
  channels:
    backbone.conv_stem: 16
    backbone.blocks.1.0.conv: 72
    backbone.blocks.2.0.pw_exp.conv: 144
    backbone.blocks.2.5.pw_exp.conv: 240
    backbone.blocks.3.0.pw_exp.conv: 288
    backbone.blocks.3.1.pw_exp.conv: 240
    backbone.blocks.3.2.pw_exp.conv: 240
    backbone.blocks.3.3.pw_exp.conv: 192
    backbone.blocks.3.4.pw_exp.conv: 192
    backbone.blocks.3.5.pw_exp.conv: 192
    towers.0.0.0: 32
    towers.1.0.0: 48
frozen: []
batch_size: 48
crop_height: 448
crop_width: 832
pasted: 0
drop_path: 0.03
learning_rate: 0.002
steps: 10000
seed: 1
