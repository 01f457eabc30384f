# Every parameter at its default. Copy this file, change it, and pass it as params_file:=PATH.
/**:
  ros__parameters:
    model: ""
    cameras: ""  # or [front, rear], and then for example `front: {camera_height: 1.4}`
    image_transport: raw
    warm_up_sizes: ""  # or [1280x720, 640x480]
    stale_after: 0.7
    autostart: true

    device: auto
    backend: auto
    precision: auto
    method: auto
    min_score: -1.0
    max_class_variance: 0.25
    confidence: 0.99
    pixel_budget: 479232

    mask: ""
    camera_height: 0.0
    camera_pitch: 0.0
    optics: auto
    fixed_frame: ""
