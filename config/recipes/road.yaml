# The first stage of both bundled models, for one GPU: every channel, from ImageNet's weights.
architecture:
  lifts_shadows: true
  magnification: 1.1
  anchors: [[[24, 32]], [[64, 64]], [[128, 144], [400, 320]]]
  tower_kernels: [[3, 3], [3, 3], [3, 3]]
frozen: []
batch_size: 64
crop_height: 384
crop_width: 640
pasted: 1
drop_path: 0.05
learning_rate: 0.003
steps: 12000
