"""Work stealing between peers: the thief's side and the victim's."""
