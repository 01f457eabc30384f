# The mixture that the bundled models learn from. Copy it beside the data, and add your own camera
# as a further set. Paths are relative to this file.
classes: [Car, Van, Truck, Pedestrian, Cyclist, Tram, Bus, Motorcycle]
sets:
  - path: kitti
    weight: 1
    classes:
      Truck: [Truck, Bus]
  - path: bdd100k
    weight: 3
    classes:
      car: [Car, Van]
      truck: [Truck, Van]
      person: Pedestrian
      train: Tram
      rider + bike: Cyclist
      rider + motor: Motorcycle
      motor: Motorcycle
      rider: ignore  # On a bike that is hidden.
      bike: background  # Parked, which KITTI does not label either.
      traffic light: background
      traffic sign: background
