"""Run inside a new network namespace, which has no route out. The camera gets a second one."""

import os
import sys
from functools import partial

import rclpy
from pyroute2 import IPRoute

from benchmarks.rig import Process, Rig
from udet_ros.ros.transport import PROFILE_VARIABLES


def configure(name, address):
    with IPRoute() as links:
        while not (found := links.link_lookup(ifname=name)):
            pass
        links.addr("add", index=found[0], address=address, prefixlen=24)
        for index in (*found, *links.link_lookup(ifname="lo")):
            links.link("set", index=index, state="up")


def camera(*command):
    print("ready", flush=True)
    configure("far", "10.0.0.2")
    os.execv(sys.executable, [sys.executable, "-m", "udet_ros", *command])


def vehicle(folder):
    for name in PROFILE_VARIABLES:  # So the shipped profile is used, as on a vehicle.
        os.environ.pop(name, None)
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "SUBNET"
    with IPRoute() as links:
        links.link("add", ifname="near", kind="veth", peer="far")
        configure("near", "10.0.0.1")
        near, far = (links.link_lookup(ifname=name)[0] for name in ("near", "far"))
        rclpy.init(args=[])
        with Rig() as rig:
            play = [
                "play",
                folder,
                "--loop",
                "--compressed",
                "--ros-args",
                "-r",
                f"__ns:={rig.namespace}",
            ]
            player = Process(["unshare", "--net", sys.executable, __file__, *play])
            try:
                rig.until(lambda: "ready" in player.log)
                links.link("set", index=far, net_ns_pid=player.popen.pid)
                rig.start_node(image_transport="compressed", warm_up_sizes="640x272")
                rig.listen("detections")
                watch(rig, partial(links.link, "set", index=near))
            finally:
                player.stop()


def watch(rig, set_link):
    heard = rig.heard["detections"]
    rig.until(lambda: len(heard) > 5 and heard[-1].detections)
    print("linked")
    set_link(state="down")
    rig.until(lambda: rig.status()["state"] == "stale")
    print("stale")
    rig.spin(22)  # Longer than Fast DDS's lease, so that discovery must start again.
    heard.clear()
    set_link(state="up")
    rig.until(lambda: len(heard) > 5 and rig.status()["state"] != "stale")
    print("restored")


if __name__ == "__main__":
    (camera if sys.argv[1] == "play" else vehicle)(*sys.argv[1:])
