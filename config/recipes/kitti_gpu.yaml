# The unpruned network on all of KITTI, for one GPU: every layer learns, on larger mosaics.
frozen: []
batch_size: 32
crop_height: 384
crop_width: 640
steps: 40000
