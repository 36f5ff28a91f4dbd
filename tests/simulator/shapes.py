"""Parts of scenarios."""

FAT_TREE = {"kind": "fat-tree", "k": 4}
LEAF_SPINE = {"kind": "leaf-spine", "leaves": 2, "spines": 2}  # switches 4 and 5, under 6 and 7
BARE = {"scheduler": "none"}
# The part of a full packet that is payload, at the default MTU.
PAYLOAD = 4096 / 4178


def star(hosts):
    return {"kind": "star", "hosts": hosts}


def flow(source, target, **rest):
    return {"kind": "long", "from": source, "to": target, **rest}


def drops(summary):
    return {cause: count for cause, count in summary["fabric"]["drops"].items() if count}
