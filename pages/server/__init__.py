"""The web server around the pages: start-up, authentication, extra routes and classroom limits.

The *owner* is the operating system account that runs the server. In *single-user mode* the server binds loopback and
every browser uses the owner's data. In *classroom mode* each *visitor*, a browser profile, has its own data and limits.
"""
