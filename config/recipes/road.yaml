# The bundled models' third stage, with --fine-tune after fast and finish, on config/road.yaml. It
# adds the maps, 3x3 towers, and an anchor for objects that fill the view.
architecture:
  anchors: [[[24, 32]], [[64, 64]], [[128, 144], [400, 320]]]
  tower_kernels: [[3, 3], [3, 3], [3, 3]]
  maps: true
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
pasted: 0.5
drop_path: 0
learning_rate: 0.002
backbone_rate: 0.7
steps: 12000
