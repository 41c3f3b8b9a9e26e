"""The editor as a page. `Workbench` answers it, and a server or a notebook widget carries that."""
