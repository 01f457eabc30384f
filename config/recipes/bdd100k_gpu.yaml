# The unpruned network on all 70,000 training frames of BDD100K, for one GPU: about 40 passes over
# them. Give --data a mixture such as config/road.yaml, whose class map joins riders to their bikes.
architecture:
  lifts_shadows: true
  anchors: [[[24, 32]], [[64, 64]], [[128, 144], [400, 320]]]
  tower_kernels: [[3, 3], [3, 3], [3, 3]]
frozen: []
batch_size: 48
crop_height: 448
crop_width: 832
pasted: 0.5
drop_path: 0
learning_rate: 0.003
steps: 60000
