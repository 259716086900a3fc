import java.net.Inet4Address;
import java.net.NetworkInterface;

/** Prints each IPv4 address with its interface. */
class Interfaces {
    public static void main(String[] arguments) throws Exception {
        for (var each : NetworkInterface.networkInterfaces().toList())
            for (var it : each.getInterfaceAddresses())
                if (it.getAddress() instanceof Inet4Address address)
                    System.out.println(each.getName() + " " + address.getHostAddress() + "/"
                        + it.getNetworkPrefixLength() + " " + each.isLoopback());
    }
}
