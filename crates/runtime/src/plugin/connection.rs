//! Starts and stops a plugin's client, and asks it about its platform and its devices.

#![allow(unsafe_code)]

use std::collections::BTreeMap;

use super::ffi::*;
use super::library::{Api, copy, string};
use super::named_values::{self, Value};
use super::{cuda, key_values};
use crate::{DeviceInfo, Result};

/// Owns the `PJRT_Client`. Whatever the client made holds this, and so is destroyed first.
pub struct Connection {
    pub api: Api,
    pub client: Handle,
    pub devices: Vec<Handle>,
}

// SAFETY: PJRT's clients and devices are thread-safe.
unsafe impl Send for Connection {}
// SAFETY: as for `Send`.
unsafe impl Sync for Connection {}

impl Connection {
    pub fn new(api: Api, options: &[(&'static str, Value)]) -> Result<Self> {
        let encoded = named_values::encode(options);
        let mut args = PJRT_Client_Create_Args {
            create_options: encoded.as_ptr(),
            num_options: encoded.len(),
            ..Default::default()
        };
        if options.iter().any(|option| option.0 == cuda::NODE) {
            args = key_values::added_to(args);
        }
        // SAFETY: the options outlive the call.
        let client = unsafe { api.call("start", args) }?.client;
        let mut connection = Self {
            api,
            client,
            devices: Vec::new(),
        };
        let args = PJRT_Client_AddressableDevices_Args {
            client,
            ..Default::default()
        };
        // SAFETY: the client is alive, and owns the list.
        connection.devices = unsafe {
            let list = api.call("list its devices", args)?;
            copy(list.addressable_devices, list.num_addressable_devices)
        };
        Ok(connection)
    }

    /// The platform's name and version.
    pub fn platform(&self) -> Result<(String, String)> {
        let client = self.client;
        let action = "name its platform";
        let name = PJRT_Client_PlatformName_Args {
            client,
            ..Default::default()
        };
        let version = PJRT_Client_PlatformVersion_Args {
            client,
            ..Default::default()
        };
        // SAFETY: the client is alive, and owns both strings.
        unsafe {
            let name = self.api.call(action, name)?;
            let version = self.api.call(action, version)?;
            Ok((
                string(name.platform_name, name.platform_name_size),
                string(version.platform_version, version.platform_version_size),
            ))
        }
    }

    /// PJRT's numbers for the devices of each process.
    pub fn hosts(&self) -> Result<Vec<Vec<usize>>> {
        let args = PJRT_Client_Devices_Args {
            client: self.client,
            ..Default::default()
        };
        // SAFETY: the client is alive, and owns the list.
        let all = unsafe {
            let list = self.api.call("list its devices", args)?;
            copy(list.devices, list.num_devices)
        };
        let mut hosts = BTreeMap::<_, Vec<_>>::new();
        for device in all {
            let (host, device) = self.describe(device)?;
            hosts.entry(host).or_default().push(device.id);
        }
        Ok(hosts.into_values().collect())
    }

    /// The number of a device's process, and the device's description.
    pub fn describe(&self, device: Handle) -> Result<(i32, DeviceInfo)> {
        let action = "describe a device";
        let args = PJRT_Device_GetDescription_Args {
            device,
            ..Default::default()
        };
        // SAFETY: the device lives as long as the client.
        let device_description = unsafe { self.api.call(action, args) }?.device_description;
        let id = PJRT_DeviceDescription_Id_Args {
            device_description,
            ..Default::default()
        };
        let kind = PJRT_DeviceDescription_Kind_Args {
            device_description,
            ..Default::default()
        };
        let host = PJRT_DeviceDescription_ProcessIndex_Args {
            device_description,
            ..Default::default()
        };
        // SAFETY: so do the description and its string.
        unsafe {
            let id = self.api.call(action, id)?.id;
            let kind = self.api.call(action, kind)?;
            let kind = string(kind.device_kind, kind.device_kind_size);
            Ok((
                self.api.call(action, host)?.process_index,
                DeviceInfo {
                    id: id as usize,
                    kind,
                },
            ))
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let args = PJRT_Client_Destroy_Args {
            client: self.client,
            ..Default::default()
        };
        // SAFETY: the client is ours, and all that it made is gone.
        let _ = unsafe { self.api.call("stop", args) };
    }
}
