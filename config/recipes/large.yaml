# A slower network for KITTI: every channel, on twice the pixels.
architecture:
  lifts_shadows: true
  magnification: 1.4
  anchors: [[[20, 48], [48, 32]], [[44, 104], [104, 64]], [[112, 232], [296, 176]]]
backbone_rate: 0.3
# A near car must fit in a tile.
batch_size: 4
crop_height: 384
crop_width: 640
steps: 6600
