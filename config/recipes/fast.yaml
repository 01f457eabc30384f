# The bundled models' first stage, on KITTI. Channels are cut where they cost OpenVINO the most time.
architecture:
  lifts_shadows: true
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
steps: 9000
